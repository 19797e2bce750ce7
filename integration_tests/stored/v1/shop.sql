SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.clicks (
    id bigint,
    cents bigint,
    note text
);
COMMENT ON TABLE public.clicks IS 'Created by Headrace';
CREATE TABLE public.headrace_dead_letters (
    id bigint NOT NULL,
    ingest text NOT NULL,
    at double precision NOT NULL,
    topic text NOT NULL,
    topic_id text NOT NULL,
    part text NOT NULL,
    "position" text NOT NULL,
    cause text NOT NULL,
    payload bytea,
    key bytea,
    timestamp_ms bigint,
    headers text NOT NULL,
    writer_schema text
);
ALTER TABLE public.headrace_dead_letters ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.headrace_dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.headrace_decisions (
    ingest text NOT NULL,
    runner text NOT NULL,
    number bigint NOT NULL,
    at double precision NOT NULL,
    current_count integer NOT NULL,
    target_count integer NOT NULL,
    reasons text NOT NULL,
    figures text NOT NULL
);
CREATE TABLE public.headrace_heartbeats (
    ingest text NOT NULL,
    runner text NOT NULL,
    at double precision NOT NULL,
    protocol integer NOT NULL,
    pipelines text NOT NULL,
    figures text NOT NULL
);
CREATE TABLE public.headrace_history (
    id bigint NOT NULL,
    ingest text NOT NULL,
    at double precision NOT NULL,
    act text NOT NULL,
    detail text NOT NULL
);
ALTER TABLE public.headrace_history ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.headrace_history_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.headrace_ingests (
    ingest text NOT NULL,
    epoch text NOT NULL,
    identity text NOT NULL,
    topics text NOT NULL
);
CREATE TABLE public.headrace_key_versions (
    destination text NOT NULL,
    digest text NOT NULL,
    version text NOT NULL
);
CREATE TABLE public.headrace_positions (
    ingest text NOT NULL,
    part text NOT NULL,
    "position" text NOT NULL,
    published_at double precision
);
CREATE TABLE public.headrace_schemas (
    destination text NOT NULL,
    definition text NOT NULL
);
CREATE TABLE public.headrace_sequences (
    ingest text NOT NULL,
    part text NOT NULL,
    block bigint NOT NULL,
    bits bytea NOT NULL
);
CREATE TABLE public.headrace_staged_files (
    destination text NOT NULL,
    name text NOT NULL,
    target text NOT NULL,
    state text NOT NULL,
    ingest text NOT NULL,
    owner text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.headrace_version (
    version integer NOT NULL
);
CREATE TABLE public.latest (
    id bigint,
    cents bigint,
    note text,
    customer text NOT NULL
);
COMMENT ON TABLE public.latest IS 'Created by Headrace';
CREATE TABLE public.orders (
    id bigint,
    cents bigint,
    note text
);
COMMENT ON TABLE public.orders IS 'Created by Headrace';
CREATE TABLE public.visits (
    id bigint,
    cents bigint,
    note text
);
COMMENT ON TABLE public.visits IS 'Created by Headrace';
INSERT INTO public.clicks VALUES (0, 0, 'é 0');
INSERT INTO public.clicks VALUES (1, 100, 'é 1');
INSERT INTO public.clicks VALUES (2, 200, 'é 2');
INSERT INTO public.clicks VALUES (3, 300, 'é 3');
INSERT INTO public.clicks VALUES (4, 400, 'é 4');
INSERT INTO public.clicks VALUES (5, 500, 'é 5');
INSERT INTO public.clicks VALUES (6, 600, 'é 6');
INSERT INTO public.clicks VALUES (8, 800, 'é 8');
INSERT INTO public.clicks VALUES (9, 900, 'é 9');
INSERT INTO public.clicks VALUES (10, 1000, 'é 10');
INSERT INTO public.clicks VALUES (11, 1100, 'é 11');
INSERT INTO public.clicks VALUES (12, 1200, 'é 12');
INSERT INTO public.clicks VALUES (13, 1300, 'é 13');
INSERT INTO public.clicks VALUES (14, 1400, 'é 14');
INSERT INTO public.clicks VALUES (15, 1500, 'é 15');
INSERT INTO public.clicks VALUES (16, 1600, 'é 16');
INSERT INTO public.clicks VALUES (17, 1700, 'é 17');
INSERT INTO public.clicks VALUES (18, 1800, 'é 18');
INSERT INTO public.clicks VALUES (19, 1900, 'é 19');
INSERT INTO public.clicks VALUES (20, 2000, 'é 20');
INSERT INTO public.clicks VALUES (21, 2100, 'é 21');
INSERT INTO public.clicks VALUES (22, 2200, 'é 22');
INSERT INTO public.clicks VALUES (23, 2300, 'é 23');
INSERT INTO public.clicks VALUES (24, 2400, 'é 24');
INSERT INTO public.clicks VALUES (25, 2500, 'é 25');
INSERT INTO public.clicks VALUES (26, 2600, 'é 26');
INSERT INTO public.clicks VALUES (27, 2700, 'é 27');
INSERT INTO public.clicks VALUES (28, 2800, 'é 28');
INSERT INTO public.clicks VALUES (29, 2900, 'é 29');
INSERT INTO public.clicks VALUES (30, 3000, 'é 30');
INSERT INTO public.clicks VALUES (31, 3100, 'é 31');
INSERT INTO public.clicks VALUES (32, 3200, 'é 32');
INSERT INTO public.clicks VALUES (33, 3300, 'é 33');
INSERT INTO public.clicks VALUES (34, 3400, 'é 34');
INSERT INTO public.clicks VALUES (35, 3500, 'é 35');
INSERT INTO public.clicks VALUES (36, 3600, 'é 36');
INSERT INTO public.clicks VALUES (37, 3700, 'é 37');
INSERT INTO public.clicks VALUES (38, 3800, 'é 38');
INSERT INTO public.clicks VALUES (39, 3900, 'é 39');
INSERT INTO public.clicks VALUES (42, 4200, 'é 42');
INSERT INTO public.clicks VALUES (43, 4300, 'é 43');
INSERT INTO public.clicks VALUES (47, 4700, 'é 47');
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 'orders', 1798206922.696894, 'stored_orders', '_DEwmnorSPu0vOYcp1sVTw', 'stored_orders-1', '3', 'field ''cents'': ''many'' is not an integer', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798206907794, '[]', NULL);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 'latest', 1798206925.19277, 'stored_orders', '_DEwmnorSPu0vOYcp1sVTw', 'stored_orders-1', '3', 'field ''cents'': ''many'' is not an integer', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798206907794, '[]', NULL);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (3, 'clicks', 1798206927.091181, 'stored_clicks', '2026-12-25T13:55:07.831850433Z', 'stored_clicks', '8', 'field ''cents'': ''many'' is not an integer', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x73746f7265645f636c69636b732e31', 1798206907841, '[]', NULL);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (4, 'visits', 1798206930.620025, 'stored_visits', '', 'stored_visits-partition-1', '4:0:3:20', 'field ''cents'': ''many'' is not an integer', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798206909717, '[]', NULL);
INSERT INTO public.headrace_decisions VALUES ('orders', '2de3a85f', 0, 1798206921.5585148, 1, 1, '["settling"]', '{}');
INSERT INTO public.headrace_heartbeats VALUES ('orders', 'killed', 1798206932.160203, 1, '[]', '{}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (1, 'orders', 1798206921.541487, 'create', '{"positions": {"stored_orders-0": [], "stored_orders-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (2, 'orders', 1798206922.977351, 'end', '{"status": {"host": "vm", "pid": 19485, "state": "draining", "error": null, "subscription": "headrace-orders-649e21a651c0", "is_named": false, "pipelines": {"starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 28.8, "record_age_s": null, "lag": 0, "lags": {"stored_orders-1": 0, "stored_orders-0": 0}, "decision": "holding at 1 pipeline because the load is being measured after a change (settling)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (3, 'latest', 1798206924.209466, 'create', '{"positions": {"stored_orders-0": [], "stored_orders-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (4, 'latest', 1798206925.375936, 'end', '{"status": {"host": "vm", "pid": 19491, "state": "draining", "error": null, "subscription": "headrace-latest-23f8b0779b3b", "is_named": false, "pipelines": {"starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 35.6, "record_age_s": null, "lag": 0, "lags": {"stored_orders-1": 0, "stored_orders-0": 0}, "decision": "holding at 1 pipeline because the count is fixed (fixed)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (5, 'clicks', 1798206926.231325, 'create', '{"positions": {"stored_clicks": [0]}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (6, 'clicks', 1798206927.510428, 'end', '{"status": {"host": "vm", "pid": 19497, "state": "draining", "error": null, "subscription": "headrace-clicks-aa407d141661", "is_named": false, "pipelines": {"starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 31.8, "record_age_s": null, "lag": 0, "lags": {"stored_clicks": 0}, "decision": "holding at 1 pipeline because the count is fixed (fixed)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (7, 'visits', 1798206928.625679, 'create', '{"positions": {"stored_visits-partition-0": [], "stored_visits-partition-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (9, 'visits', 1798206931.903169, 'reset', '{"partitions": {"stored_visits-partition-0": {"from": [3, 0, 19, 20], "to": [3, 0, 19, 20]}, "stored_visits-partition-1": {"from": [4, 0, 19, 20], "to": [4, 0, 19, 20]}}}');
INSERT INTO public.headrace_ingests VALUES ('orders', '649e21a651c0', '{"source": "kafka", "cluster": "LsKQ-qeOR1qQDQ9VV7ihwQ", "destination": "table orders"}', '{"stored_orders": "_DEwmnorSPu0vOYcp1sVTw"}');
INSERT INTO public.headrace_ingests VALUES ('latest', '23f8b0779b3b', '{"source": "kafka", "cluster": "LsKQ-qeOR1qQDQ9VV7ihwQ", "destination": "table latest keyed by customer"}', '{"stored_orders": "_DEwmnorSPu0vOYcp1sVTw"}');
INSERT INTO public.headrace_ingests VALUES ('clicks', 'aa407d141661', '{"source": "nats", "stream": "stored_clicks", "subject filter": ">", "destination": "table clicks"}', '{"stored_clicks": "2026-12-25T13:55:07.831850433Z"}');
INSERT INTO public.headrace_ingests VALUES ('visits', 'adb0cca90cf7', '{"source": "pulsar", "destination": "table visits"}', '{"stored_visits": ""}');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', 'cea3878a334b240469d159ff840b6434', '["stored_orders-1","_DEwmnorSPu0vOYcp1sVTw",[15],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', 'c3585b60b755fb13e6e65a16d20f1230', '["stored_orders-1","_DEwmnorSPu0vOYcp1sVTw",[16],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', '6152bc863269f1d04b4d21185d6bb25e', '["stored_orders-1","_DEwmnorSPu0vOYcp1sVTw",[17],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', 'c71c3e57d858543b15064b65d8c7e8c8', '["stored_orders-1","_DEwmnorSPu0vOYcp1sVTw",[19],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', '9e287f590d2dcbbf387bfb70928e621d', '["stored_orders-1","_DEwmnorSPu0vOYcp1sVTw",[18],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', '1240a4684403b160e6597a653a88f56c', '["stored_orders-0","_DEwmnorSPu0vOYcp1sVTw",[15],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', '4129e2a8044a57ce7635fd6023661cd6', '["stored_orders-0","_DEwmnorSPu0vOYcp1sVTw",[16],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', 'c33cedce35493fc82dfad8ee5206e23e', '["stored_orders-0","_DEwmnorSPu0vOYcp1sVTw",[17],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', 'd4c0473feca7a8da3a323d15ba6ed8a1', '["stored_orders-0","_DEwmnorSPu0vOYcp1sVTw",[18],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_key_versions VALUES ('"public"."latest"', '96e23f7b90ac8163d14936fbab23cb64', '["stored_orders-0","_DEwmnorSPu0vOYcp1sVTw",[19],1798206907794,"latest","23f8b0779b3b"]');
INSERT INTO public.headrace_positions VALUES ('orders', 'stored_orders-0', '19', 1798206922.698422);
INSERT INTO public.headrace_positions VALUES ('orders', 'stored_orders-1', '19', 1798206922.698649);
INSERT INTO public.headrace_positions VALUES ('latest', 'stored_orders-0', '19', 1798206925.194224);
INSERT INTO public.headrace_positions VALUES ('latest', 'stored_orders-1', '19', 1798206925.194475);
INSERT INTO public.headrace_positions VALUES ('visits', 'stored_visits-partition-0', '3:0:19:20', NULL);
INSERT INTO public.headrace_positions VALUES ('visits', 'stored_visits-partition-1', '4:0:19:20', NULL);
INSERT INTO public.headrace_positions VALUES ('clicks', 'stored_clicks', '40', 1798206932.158209);
INSERT INTO public.headrace_schemas VALUES ('"public"."orders"', '{"ours":true,"serial":16460,"columns":{"id":{"field":"id","sql_type":"bigint","inferred":"integer"},"cents":{"field":"cents","sql_type":"bigint","inferred":"integer"},"note":{"field":"note","sql_type":"text","inferred":"text"}}}');
INSERT INTO public.headrace_schemas VALUES ('"public"."latest"', '{"ours":true,"serial":16465,"columns":{"id":{"field":"id","sql_type":"bigint","inferred":"integer"},"cents":{"field":"cents","sql_type":"bigint","inferred":"integer"},"note":{"field":"note","sql_type":"text","inferred":"text"},"customer":{"field":"customer","sql_type":"text","inferred":null}}}');
INSERT INTO public.headrace_schemas VALUES ('"public"."clicks"', '{"ours":true,"serial":16472,"columns":{"id":{"field":"id","sql_type":"bigint","inferred":"integer"},"cents":{"field":"cents","sql_type":"bigint","inferred":"integer"},"note":{"field":"note","sql_type":"text","inferred":"text"}}}');
INSERT INTO public.headrace_schemas VALUES ('"public"."visits"', '{"ours":true,"serial":16477,"columns":{"id":{"field":"id","sql_type":"bigint","inferred":"integer"},"cents":{"field":"cents","sql_type":"bigint","inferred":"integer"},"note":{"field":"note","sql_type":"text","inferred":"text"}}}');
INSERT INTO public.headrace_sequences VALUES ('clicks', 'stored_clicks', 0, '\xfeffffffff1901');
INSERT INTO public.headrace_version VALUES (1);
INSERT INTO public.latest VALUES (37, 3700, 'é 37', '7');
INSERT INTO public.latest VALUES (31, 3100, 'é 31', '1');
INSERT INTO public.latest VALUES (33, 3300, 'é 33', '3');
INSERT INTO public.latest VALUES (35, 3500, 'é 35', '5');
INSERT INTO public.latest VALUES (39, 3900, 'é 39', '9');
INSERT INTO public.latest VALUES (30, 3000, 'é 30', '0');
INSERT INTO public.latest VALUES (32, 3200, 'é 32', '2');
INSERT INTO public.latest VALUES (34, 3400, 'é 34', '4');
INSERT INTO public.latest VALUES (36, 3600, 'é 36', '6');
INSERT INTO public.latest VALUES (38, 3800, 'é 38', '8');
INSERT INTO public.orders VALUES (1, 100, 'é 1');
INSERT INTO public.orders VALUES (3, 300, 'é 3');
INSERT INTO public.orders VALUES (5, 500, 'é 5');
INSERT INTO public.orders VALUES (9, 900, 'é 9');
INSERT INTO public.orders VALUES (11, 1100, 'é 11');
INSERT INTO public.orders VALUES (13, 1300, 'é 13');
INSERT INTO public.orders VALUES (15, 1500, 'é 15');
INSERT INTO public.orders VALUES (17, 1700, 'é 17');
INSERT INTO public.orders VALUES (19, 1900, 'é 19');
INSERT INTO public.orders VALUES (21, 2100, 'é 21');
INSERT INTO public.orders VALUES (23, 2300, 'é 23');
INSERT INTO public.orders VALUES (25, 2500, 'é 25');
INSERT INTO public.orders VALUES (27, 2700, 'é 27');
INSERT INTO public.orders VALUES (29, 2900, 'é 29');
INSERT INTO public.orders VALUES (31, 3100, 'é 31');
INSERT INTO public.orders VALUES (33, 3300, 'é 33');
INSERT INTO public.orders VALUES (35, 3500, 'é 35');
INSERT INTO public.orders VALUES (37, 3700, 'é 37');
INSERT INTO public.orders VALUES (39, 3900, 'é 39');
INSERT INTO public.orders VALUES (0, 0, 'é 0');
INSERT INTO public.orders VALUES (2, 200, 'é 2');
INSERT INTO public.orders VALUES (4, 400, 'é 4');
INSERT INTO public.orders VALUES (6, 600, 'é 6');
INSERT INTO public.orders VALUES (8, 800, 'é 8');
INSERT INTO public.orders VALUES (10, 1000, 'é 10');
INSERT INTO public.orders VALUES (12, 1200, 'é 12');
INSERT INTO public.orders VALUES (14, 1400, 'é 14');
INSERT INTO public.orders VALUES (16, 1600, 'é 16');
INSERT INTO public.orders VALUES (18, 1800, 'é 18');
INSERT INTO public.orders VALUES (20, 2000, 'é 20');
INSERT INTO public.orders VALUES (22, 2200, 'é 22');
INSERT INTO public.orders VALUES (24, 2400, 'é 24');
INSERT INTO public.orders VALUES (26, 2600, 'é 26');
INSERT INTO public.orders VALUES (28, 2800, 'é 28');
INSERT INTO public.orders VALUES (30, 3000, 'é 30');
INSERT INTO public.orders VALUES (32, 3200, 'é 32');
INSERT INTO public.orders VALUES (34, 3400, 'é 34');
INSERT INTO public.orders VALUES (36, 3600, 'é 36');
INSERT INTO public.orders VALUES (38, 3800, 'é 38');
INSERT INTO public.visits VALUES (0, 0, 'é 0');
INSERT INTO public.visits VALUES (2, 200, 'é 2');
INSERT INTO public.visits VALUES (4, 400, 'é 4');
INSERT INTO public.visits VALUES (6, 600, 'é 6');
INSERT INTO public.visits VALUES (8, 800, 'é 8');
INSERT INTO public.visits VALUES (10, 1000, 'é 10');
INSERT INTO public.visits VALUES (12, 1200, 'é 12');
INSERT INTO public.visits VALUES (14, 1400, 'é 14');
INSERT INTO public.visits VALUES (16, 1600, 'é 16');
INSERT INTO public.visits VALUES (18, 1800, 'é 18');
INSERT INTO public.visits VALUES (20, 2000, 'é 20');
INSERT INTO public.visits VALUES (22, 2200, 'é 22');
INSERT INTO public.visits VALUES (24, 2400, 'é 24');
INSERT INTO public.visits VALUES (26, 2600, 'é 26');
INSERT INTO public.visits VALUES (28, 2800, 'é 28');
INSERT INTO public.visits VALUES (30, 3000, 'é 30');
INSERT INTO public.visits VALUES (32, 3200, 'é 32');
INSERT INTO public.visits VALUES (34, 3400, 'é 34');
INSERT INTO public.visits VALUES (36, 3600, 'é 36');
INSERT INTO public.visits VALUES (38, 3800, 'é 38');
INSERT INTO public.visits VALUES (1, 100, 'é 1');
INSERT INTO public.visits VALUES (3, 300, 'é 3');
INSERT INTO public.visits VALUES (5, 500, 'é 5');
INSERT INTO public.visits VALUES (9, 900, 'é 9');
INSERT INTO public.visits VALUES (11, 1100, 'é 11');
INSERT INTO public.visits VALUES (13, 1300, 'é 13');
INSERT INTO public.visits VALUES (15, 1500, 'é 15');
INSERT INTO public.visits VALUES (17, 1700, 'é 17');
INSERT INTO public.visits VALUES (19, 1900, 'é 19');
INSERT INTO public.visits VALUES (21, 2100, 'é 21');
INSERT INTO public.visits VALUES (23, 2300, 'é 23');
INSERT INTO public.visits VALUES (25, 2500, 'é 25');
INSERT INTO public.visits VALUES (27, 2700, 'é 27');
INSERT INTO public.visits VALUES (29, 2900, 'é 29');
INSERT INTO public.visits VALUES (31, 3100, 'é 31');
INSERT INTO public.visits VALUES (33, 3300, 'é 33');
INSERT INTO public.visits VALUES (35, 3500, 'é 35');
INSERT INTO public.visits VALUES (37, 3700, 'é 37');
INSERT INTO public.visits VALUES (39, 3900, 'é 39');
SELECT pg_catalog.setval('public.headrace_dead_letters_id_seq', 4, true);
SELECT pg_catalog.setval('public.headrace_history_id_seq', 9, true);
ALTER TABLE ONLY public.headrace_dead_letters
    ADD CONSTRAINT headrace_dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.headrace_decisions
    ADD CONSTRAINT headrace_decisions_pkey PRIMARY KEY (ingest, runner, number);
ALTER TABLE ONLY public.headrace_heartbeats
    ADD CONSTRAINT headrace_heartbeats_pkey PRIMARY KEY (ingest, runner);
ALTER TABLE ONLY public.headrace_history
    ADD CONSTRAINT headrace_history_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.headrace_ingests
    ADD CONSTRAINT headrace_ingests_pkey PRIMARY KEY (ingest);
ALTER TABLE ONLY public.headrace_key_versions
    ADD CONSTRAINT headrace_key_versions_pkey PRIMARY KEY (destination, digest);
ALTER TABLE ONLY public.headrace_positions
    ADD CONSTRAINT headrace_positions_pkey PRIMARY KEY (ingest, part);
ALTER TABLE ONLY public.headrace_schemas
    ADD CONSTRAINT headrace_schemas_pkey PRIMARY KEY (destination);
ALTER TABLE ONLY public.headrace_sequences
    ADD CONSTRAINT headrace_sequences_pkey PRIMARY KEY (ingest, part, block);
ALTER TABLE ONLY public.headrace_staged_files
    ADD CONSTRAINT headrace_staged_files_pkey PRIMARY KEY (destination, name);
ALTER TABLE ONLY public.latest
    ADD CONSTRAINT latest_pkey PRIMARY KEY (customer);
