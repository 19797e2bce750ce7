"""The plugin as a user gets it: through its entry point, in a pytest of its own."""

pytest_plugins = ["pytester"]

EXTRAS = ("aiokafka", "pulsar", "nats", "psycopg", "docker", "testcontainers")


def test_unused_it_imports_nothing_and_takes_no_plain_name(pytester):
    pytester.makepyfile(f"""
        import sys

        def test_it(pytestconfig):
            plugin = pytestconfig.pluginmanager.get_plugin("headrace")
            # A fixture wraps its function, in every version of pytest.
            fixtures = [name for name, value in vars(plugin).items() if hasattr(value, "__wrapped__")]
            assert len(fixtures) == 10 and all(name.startswith("headrace_") for name in fixtures)
            theirs = ("headrace", "msgspec", *{EXTRAS})
            assert [name for name in sys.modules if name.startswith(theirs)] == []
    """)
    result = pytester.runpytest_subprocess("-Werror", "-pno:asyncio")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("headrace:*")


def test_with_the_base_install_memory_works_and_a_broker_names_its_extra(pytester, monkeypatch):
    monkeypatch.delenv("HEADRACE_TEST_BACKEND", raising=False)
    monkeypatch.delenv("HEADRACE_TEST_KAFKA_URL", raising=False)
    pytester.makeconftest(f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))")
    pytester.makepyfile("""
        def test_memory(headrace_memory_topic):
            headrace_memory_topic.send([{"id": 1}])
            headrace_memory_topic.assert_exactly_once(lambda: [{"id": 1}])

        def test_kafka(headrace_kafka_topic):
            pass
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, errors=1)
    assert "pip install 'headrace[kafka]'" in result.stdout.str()
