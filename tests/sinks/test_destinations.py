"""A checkpoint is bound to its table. The integration tests run the same class on PostgreSQL."""

import pytest

import headrace
from headrace import ConfigError, DestinationChanged
from tests.support import catch_up, ids, operate, resolve, send, soon, stops


class TestTables:
    @pytest.fixture
    async def source(self, memory, store):
        """Ten records are stored, and ten more wait."""
        source = memory.url(memory.create_topic("events"))
        send(memory, range(10))
        await catch_up(source, store)
        send(memory, range(10, 20))
        return source

    def respelled(self, store):
        return store.sink("Events" if store.dialect == "sqlite" else "public.events")

    async def test_a_new_name_is_refused_and_its_command_carries_the_checkpoint_over(self, source, store):
        await resolve(await stops(source, store, ConfigError, "what the ingest 'events' has put", name="x"))
        await catch_up(source, store, name="x")
        assert ids(store) == list(range(20))
        await stops(source, store, ConfigError, "what the ingest 'x' has put")

    async def test_another_spelling_is_the_same_table(self, source, store):
        await stops(source, self.respelled(store), ConfigError, "what the ingest 'events' has put")
        await catch_up(source, self.respelled(store), name="events")
        assert ids(store) == list(range(20))

    async def test_a_renamed_table_is_followed(self, source, store):
        store.execute("ALTER TABLE events RENAME TO later")
        await stops(source, store, DestinationChanged, "dropped or renamed")
        await stops(source, store.sink("later"), ConfigError, "what the ingest 'events' has put")
        await catch_up(source, store.sink("later"), name="events")
        assert ids(store, "later") == list(range(20))

    async def test_a_repeat_that_is_meant_and_another_topic_are_taken(self, memory, source, store):
        await catch_up(source, store, name="again", allow_repeat=True)
        send(memory, [20], memory.create_topic("other"))
        await catch_up(memory.url("other"), store, name="other")
        assert ids(store) == sorted([*range(10), *range(21)])

    async def test_a_successor_that_starts_later_is_taken_and_its_predecessor_then_refused(
        self, memory, source, store
    ):
        await catch_up(f"{source}?start=latest", store, name="next")
        await stops(source, store, ConfigError, "'next' has taken over")

    @pytest.mark.parametrize("choice", ["go on", "fill again"])
    async def test_a_dropped_table_stops_it_with_two_remedies(self, source, store, choice):
        store.execute("DROP TABLE events")
        error = await stops(source, store, DestinationChanged, "dropped or renamed")
        await operate("check", source, store.sink(), status=1)
        await resolve(error if choice == "fill again" else str(error).splitlines()[-3])
        await catch_up(source, store)
        assert ids(store) == list(range(0 if choice == "fill again" else 10, 20))

    async def test_a_table_dropped_under_it_stops_it(self, memory, source, store):
        async with headrace.Service([headrace.Ingest(source, store.sink())]) as service:
            await soon(lambda: store.count() == 20)
            store.execute("DROP TABLE events")
            send(memory, [20])
            with pytest.raises(DestinationChanged):
                await service.wait()
        assert store.checkpoint().floor("events-0") == 19

    async def test_an_empty_table_in_its_place_stops_it(self, source, store):
        store.execute("DROP TABLE events")
        store.execute("CREATE TABLE events (id BIGINT)")
        await stops(source, store, DestinationChanged, "replaced by an empty one")

    async def test_a_rebuilt_table_and_an_emptied_one_go_on(self, memory, source, store):
        store.execute("CREATE TABLE rebuilt (id BIGINT NOT NULL)")
        store.execute("INSERT INTO rebuilt SELECT id FROM events")
        store.execute("DROP TABLE events")
        store.execute("ALTER TABLE rebuilt RENAME TO events")
        await catch_up(source, store)
        assert ids(store) == list(range(20))
        store.execute("DELETE FROM events")
        send(memory, [20])
        await catch_up(source, store)
        assert ids(store) == [20]

    async def test_a_keyed_table_made_again_by_hand_forgets_the_old_versions(self, memory, store):
        source = memory.url(memory.create_topic("events"))
        memory.produce("events", [b'{"id": %d}' % n for n in range(10)], keys=[b"a", b"b"] * 5)
        await catch_up(source, store, key="k")
        store.execute("DROP TABLE events")
        store.execute("CREATE TABLE events (k TEXT PRIMARY KEY, id BIGINT)")
        await resolve(await stops(source, store, DestinationChanged, "empty one", key="k"))
        assert (await catch_up(source, store, key="k")).skipped == 0
        assert ids(store) == [8, 9]

    @pytest.mark.parametrize(
        ("table", "words"), [("headrace_version", "the metastore uses"), ("{{topic}}", "nothing fills in")]
    )
    async def test_a_name_that_cannot_be_meant_is_refused(self, source, store, table, words):
        await stops(source, store.sink(table), ConfigError, words)
        await catch_up(source, store)

    async def test_options_without_effect_are_reported(self, source, store, caplog):
        await catch_up(f"{source}?start=latest", store, scale_down_delay="1h", silence_timeout="1s")
        for words in ("start=latest has no effect", "scale_down_delay has no effect", "taken as 3s"):
            assert words in caplog.text
        assert ids(store) == list(range(20))

    async def test_check_predicts_what_constraints_refuse_and_stores_nothing(self, memory, store, capsys):
        store.execute("CREATE TABLE events (id BIGINT UNIQUE CHECK (id < 20))")
        source = memory.url(memory.create_topic("events"))
        send(memory, [*range(30), *range(10), "text"])
        await operate("check", source, store.sink())
        assert "would give 21 dead letters" in capsys.readouterr().out
        assert (store.count(), store.count("headrace_version")) == (0, 0)
        assert (await catch_up(source, store)).dead_letters == 21
