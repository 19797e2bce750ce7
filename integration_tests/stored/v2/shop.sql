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
    writer_schema text,
    had_transform integer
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
    topics text NOT NULL,
    id text,
    home text,
    binding text,
    started_from text,
    truncations text,
    has_transform integer,
    first_name text,
    has_text_keys integer
);
CREATE TABLE public.headrace_key_origins (
    id bigint NOT NULL,
    destination text NOT NULL,
    part text NOT NULL,
    log_id text NOT NULL,
    ingest text NOT NULL,
    epoch text NOT NULL,
    note text
);
ALTER TABLE public.headrace_key_origins ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.headrace_key_origins_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.headrace_key_versions (
    slot bigint NOT NULL,
    origin integer NOT NULL,
    deleted_at integer,
    version bytea NOT NULL
);
CREATE TABLE public.headrace_outbox (
    ingest text NOT NULL,
    epoch text NOT NULL,
    target text NOT NULL,
    number bigint NOT NULL,
    key bytea,
    payload bytea,
    headers text NOT NULL
);
CREATE TABLE public.headrace_positions (
    ingest text NOT NULL,
    part text NOT NULL,
    "position" text NOT NULL,
    moved_at double precision,
    mark text
);
CREATE TABLE public.headrace_relays (
    ingest text NOT NULL,
    epoch text NOT NULL,
    target text NOT NULL,
    stored bigint NOT NULL,
    relayed bigint NOT NULL,
    mark text NOT NULL,
    owner text NOT NULL,
    owned_at double precision NOT NULL,
    created_at double precision NOT NULL
);
CREATE TABLE public.headrace_routes (
    ingest_id text NOT NULL,
    name text NOT NULL,
    template text NOT NULL,
    route_values text NOT NULL,
    options text NOT NULL,
    destination text,
    binding text,
    has_published integer NOT NULL
);
CREATE TABLE public.headrace_schemas (
    destination text NOT NULL,
    definition text NOT NULL,
    stages bigint,
    compactor text,
    compacting_at double precision
);
CREATE TABLE public.headrace_sequences (
    ingest text NOT NULL,
    part text NOT NULL,
    block bigint NOT NULL,
    bitmap bytea NOT NULL
);
CREATE TABLE public.headrace_staged_files (
    destination text NOT NULL,
    name text NOT NULL,
    target text NOT NULL,
    state text NOT NULL,
    ingest text NOT NULL,
    owner text NOT NULL,
    at double precision NOT NULL,
    number bigint,
    published_at double precision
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
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 'orders', 1798689268.345453, 'stored_orders', '8QLpmYiQQ4yZkMYvh_SaDQ', 'stored_orders-1', '3', 'field ''cents'': ''many'' is not an integer. To store it, run: headrace dead-letters replay postgresql://headrace@127.0.0.1:25296/db_0c2dada788 --name orders --source kafka://127.0.0.1:22641/stored_orders --table orders --columns cents:json', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798689002274, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 'latest', 1798689313.491004, 'stored_orders', '8QLpmYiQQ4yZkMYvh_SaDQ', 'stored_orders-1', '3', 'field ''cents'': ''many'' is not an integer. To store it, run: headrace dead-letters replay postgresql://headrace@127.0.0.1:25296/db_0c2dada788 --name latest --source kafka://127.0.0.1:22641/stored_orders --table latest --key ''(''"''"''customer''"''"'',)'' --columns cents:json', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798689002274, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (3, 'items', 1798689346.295634, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '0', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20302c20226c736e223a20307d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20312c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20307d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (4, 'items', 1798689346.323356, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '1', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20312c20226c736e223a20317d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20322c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20317d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (5, 'items', 1798689346.323525, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '2', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20322c20226c736e223a20327d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20332c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20327d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (6, 'items', 1798689346.323615, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '3', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20332c20226c736e223a20337d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20342c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20337d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (7, 'items', 1798689346.323698, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '4', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20342c20226c736e223a20347d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20352c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20347d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (8, 'items', 1798689346.323773, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '5', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20352c20226c736e223a20357d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20362c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20357d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (9, 'items', 1798689346.323871, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '6', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20362c20226c736e223a20367d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20372c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20367d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (10, 'items', 1798689346.330859, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '7', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20372c20226c736e223a20377d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20382c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20377d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (11, 'items', 1798689346.331102, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '8', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20382c20226c736e223a20387d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a20392c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20387d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (12, 'items', 1798689346.331204, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '9', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20392c20226c736e223a20397d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031302c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20397d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (13, 'items', 1798689346.331322, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '10', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20302c20226c736e223a2031307d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031312c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20307d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (14, 'items', 1798689346.331414, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '11', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20312c20226c736e223a2031317d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031322c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20317d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (15, 'items', 1798689346.331487, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '12', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20322c20226c736e223a2031327d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031332c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20327d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (16, 'items', 1798689346.331567, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '13', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20332c20226c736e223a2031337d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031342c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20337d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (17, 'items', 1798689346.331956, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '14', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20342c20226c736e223a2031347d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031352c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20347d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (18, 'items', 1798689346.332051, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '15', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20352c20226c736e223a2031357d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031362c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20357d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (19, 'items', 1798689346.332123, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '16', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20362c20226c736e223a2031367d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031372c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20367d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (20, 'items', 1798689346.332188, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '17', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20372c20226c736e223a2031377d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031382c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20377d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (21, 'items', 1798689346.332252, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '18', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20382c20226c736e223a2031387d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2031392c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20387d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (22, 'items', 1798689346.332344, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '19', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20392c20226c736e223a2031397d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032302c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20397d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (23, 'items', 1798689346.332412, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '20', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20302c20226c736e223a2032307d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032312c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20307d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (24, 'items', 1798689346.332479, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '21', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20312c20226c736e223a2032317d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032322c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20317d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (25, 'items', 1798689346.332545, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '22', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20322c20226c736e223a2032327d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032332c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20327d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (26, 'items', 1798689346.332612, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '23', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20332c20226c736e223a2032337d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032342c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20337d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (27, 'items', 1798689346.332678, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '24', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20342c20226c736e223a2032347d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032352c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20347d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (28, 'items', 1798689346.332745, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '25', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20352c20226c736e223a2032357d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032362c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20357d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (29, 'items', 1798689346.332813, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '26', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20362c20226c736e223a2032367d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032372c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20367d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (30, 'items', 1798689346.350517, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '27', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20372c20226c736e223a2032377d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032382c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20377d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (31, 'items', 1798689346.353407, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '28', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20382c20226c736e223a2032387d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2032392c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20387d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (32, 'items', 1798689346.353794, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '29', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20392c20226c736e223a2032397d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033302c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20397d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (33, 'items', 1798689346.353905, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '30', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20302c20226c736e223a2033307d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033312c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20307d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (34, 'items', 1798689346.353992, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '31', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20312c20226c736e223a2033317d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033322c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20317d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (35, 'items', 1798689346.354071, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '32', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20322c20226c736e223a2033327d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033332c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20327d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (36, 'items', 1798689346.354148, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '33', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20332c20226c736e223a2033337d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033342c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20337d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (37, 'items', 1798689346.357862, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '34', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20342c20226c736e223a2033347d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033352c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20347d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (38, 'items', 1798689346.359391, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '35', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20352c20226c736e223a2033357d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033362c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20357d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (39, 'items', 1798689346.359607, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '36', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20362c20226c736e223a2033367d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033372c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20367d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (40, 'items', 1798689346.35969, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '37', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20372c20226c736e223a2033377d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033382c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20377d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (41, 'items', 1798689346.359767, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '38', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20382c20226c736e223a2033387d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2033392c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20387d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (42, 'items', 1798689346.36476, 'stored_items', 'iGnlXNi9QsSe26z3bcnjsQ', 'stored_items-0', '39', 'it has no schema, so a date would pass for an integer and a decimal for text. Set value.converter.schemas.enable=true in Connect, or give the types: create the table, or set columns.', '\x7b226265666f7265223a206e756c6c2c20226166746572223a207b226964223a20392c20226c736e223a2033397d2c20226f70223a202275222c2022736f75726365223a207b22636f6e6e6563746f72223a2022706f737467726573716c222c20226e616d65223a202273686f70222c20226462223a202273686f70222c2022736368656d61223a20227075626c6963222c20227461626c65223a20226974656d73222c20226c736e223a2034302c2022736e617073686f74223a202266616c7365227d7d', '\x7b226964223a20397d', 1798689006760, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (43, 'clicks', 1798689384.935791, 'stored_clicks', '2026-12-31T03:50:02.692550467Z', 'stored_clicks', '8', 'field ''cents'': ''many'' is not an integer. To store it, run: headrace dead-letters replay postgresql://headrace@127.0.0.1:25296/db_0c2dada788 --name clicks --source nats://127.0.0.1:26973/stored_clicks --table clicks --columns cents:json', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x73746f7265645f636c69636b732e31', 1798689002766, '[]', NULL, 0);
INSERT INTO public.headrace_dead_letters OVERRIDING SYSTEM VALUE VALUES (44, 'visits', 1798689434.983667, 'stored_visits', '', 'stored_visits-partition-1', '5:0:3:20', 'field ''cents'': ''many'' is not an integer. To store it, run: headrace dead-letters replay postgresql://headrace@127.0.0.1:25296/db_0c2dada788 --name visits --source pulsar://127.0.0.1:18326/stored_visits --table visits --columns cents:json', '\x7b226964223a20372c202263656e7473223a20226d616e79222c20226e6f7465223a20225c75303065392037227d', '\x37', 1798689005716, '[]', NULL, 0);
INSERT INTO public.headrace_decisions VALUES ('orders', '6ddf1fd9', 0, 1798689264.2263322, 1, 1, '["settling"]', '{}');
INSERT INTO public.headrace_heartbeats VALUES ('orders', 'killed', 1798689490.650379, 1, '[]', '{}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (1, 'orders', 1798689262.110934, 'create', '{"positions": {"stored_orders-0": [], "stored_orders-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (2, 'orders', 1798689269.965581, 'end', '{"status": {"host": "vm", "pid": 15655, "state": "draining", "error": null, "problems": {}, "tombstones": 0, "subscription": "headrace-orders-b91fffda7789", "is_named": false, "pipelines": {"waiting": 0, "starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 7.9, "record_age_s": null, "lag": 0, "lags": {"stored_orders-1": 0, "stored_orders-0": 0}, "decision": "holding at 1 pipeline because the load is being measured after a change (settling)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (3, 'latest', 1798689309.466972, 'create', '{"positions": {"stored_orders-0": [], "stored_orders-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (4, 'latest', 1798689314.227782, 'end', '{"status": {"host": "vm", "pid": 17267, "state": "draining", "error": null, "problems": {}, "tombstones": 0, "subscription": "headrace-latest-66fe8de994c4", "is_named": false, "pipelines": {"waiting": 0, "starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 12.7, "record_age_s": null, "lag": 0, "lags": {"stored_orders-1": 0, "stored_orders-0": 0}, "decision": "holding at 1 pipeline because the count is fixed (fixed)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (5, 'items', 1798689342.22462, 'create', '{"positions": {"stored_items-0": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (6, 'items', 1798689347.169514, 'end', '{"status": {"host": "vm", "pid": 19206, "state": "draining", "error": null, "problems": {}, "tombstones": 0, "subscription": "headrace-items-c8ac00421f8a", "is_named": false, "pipelines": {"waiting": 0, "starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 11.3, "record_age_s": null, "lag": 0, "lags": {"stored_items-0": 0}, "decision": "holding at 1 pipeline because the count is fixed (fixed)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (7, 'clicks', 1798689382.46137, 'create', '{"positions": {"stored_clicks": [0]}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (8, 'clicks', 1798689386.138903, 'end', '{"status": {"host": "vm", "pid": 20700, "state": "draining", "error": null, "problems": {}, "tombstones": 0, "subscription": "headrace-clicks-9a660407a2c7", "is_named": false, "pipelines": {"waiting": 0, "starting": 0, "reading": 0, "silent": 0, "draining": 0}, "records_per_s": 15.6, "record_age_s": null, "lag": 0, "lags": {"stored_clicks": 0}, "decision": "holding at 1 pipeline because the count is fixed (fixed)"}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (9, 'visits', 1798689424.812574, 'create', '{"positions": {"stored_visits-partition-0": [], "stored_visits-partition-1": []}}');
INSERT INTO public.headrace_history OVERRIDING SYSTEM VALUE VALUES (11, 'visits', 1798689482.68217, 'reset', '{"partitions": {"stored_visits-partition-0": {"from": [4, 0, 19, 20], "to": [4, 0, 19, 20]}, "stored_visits-partition-1": {"from": [5, 0, 19, 20], "to": [5, 0, 19, 20]}}}');
INSERT INTO public.headrace_ingests VALUES ('visits', '40e682049693', '{"source": "pulsar", "destination": "table visits"}', '{"stored_visits": ""}', 'b50ea6a548811670', '{"cluster": "7725310403372616264", "database": "16384", "table": "16391", "timeline": "00000001"}', '{"name": "visits", "full_name": "\"public\".\"visits\"", "place": ["public", "visits"], "scope": 16391, "exists": true, "serial": 16522, "marked": true}', 'earliest', '{}', 0, NULL, NULL);
INSERT INTO public.headrace_ingests VALUES ('orders', 'b91fffda7789', '{"source": "kafka", "cluster": "b56i4xI1SYGsYDSX-nERtQ", "destination": "table orders"}', '{"stored_orders": "8QLpmYiQQ4yZkMYvh_SaDQ"}', '6f240ded34f9590f', '{"cluster": "7725310403372616264", "database": "16384", "table": "16391", "timeline": "00000001"}', '{"name": "orders", "full_name": "\"public\".\"orders\"", "place": ["public", "orders"], "scope": 16391, "exists": true, "serial": 16504, "marked": true}', 'earliest', NULL, 0, NULL, NULL);
INSERT INTO public.headrace_ingests VALUES ('latest', '66fe8de994c4', '{"source": "kafka", "cluster": "b56i4xI1SYGsYDSX-nERtQ", "destination": "table latest keyed by customer"}', '{"stored_orders": "8QLpmYiQQ4yZkMYvh_SaDQ"}', 'cb4ec3dcfe09d3fe', '{"cluster": "7725310403372616264", "database": "16384", "table": "16391", "timeline": "00000001"}', '{"name": "latest", "full_name": "\"public\".\"latest\"", "place": ["public", "latest"], "scope": 16391, "exists": true, "serial": 16510, "marked": true}', 'earliest', NULL, 0, NULL, NULL);
INSERT INTO public.headrace_ingests VALUES ('items', 'c8ac00421f8a', '{"source": "kafka", "cluster": "b56i4xI1SYGsYDSX-nERtQ", "destination": "table items (routed)"}', '{"stored_items": "iGnlXNi9QsSe26z3bcnjsQ"}', '4200f95162a0c14d', '{"cluster": "7725310403372616264", "database": "16384", "table": "16391", "timeline": "00000001"}', NULL, 'earliest', NULL, 0, NULL, NULL);
INSERT INTO public.headrace_ingests VALUES ('clicks', '9a660407a2c7', '{"source": "nats", "stream": "stored_clicks", "subject filter": ">", "destination": "table clicks"}', '{"stored_clicks": "2026-12-31T03:50:02.692550467Z"}', 'e6c6793348f392da', '{"cluster": "7725310403372616264", "database": "16384", "table": "16391", "timeline": "00000001"}', '{"name": "clicks", "full_name": "\"public\".\"clicks\"", "place": ["public", "clicks"], "scope": 16391, "exists": true, "serial": 16517, "marked": true}', 'earliest', NULL, 0, NULL, NULL);
INSERT INTO public.headrace_key_origins OVERRIDING SYSTEM VALUE VALUES (1, '"public"."latest"', '', '', '', '', NULL);
INSERT INTO public.headrace_key_origins OVERRIDING SYSTEM VALUE VALUES (2, '"public"."latest"', 'stored_orders-0', '8QLpmYiQQ4yZkMYvh_SaDQ', 'latest', '66fe8de994c4', NULL);
INSERT INTO public.headrace_key_origins OVERRIDING SYSTEM VALUE VALUES (3, '"public"."latest"', 'stored_orders-1', '8QLpmYiQQ4yZkMYvh_SaDQ', 'latest', '66fe8de994c4', NULL);
INSERT INTO public.headrace_key_origins OVERRIDING SYSTEM VALUE VALUES (4, '"public"."items"', '', '', '', '', NULL);
INSERT INTO public.headrace_key_versions VALUES (-9214638751514904662, 3, NULL, '\x387bfb81a2ca381322049112');
INSERT INTO public.headrace_key_versions VALUES (-8586879311449490058, 2, NULL, '\xd1493681a2ca381322049113');
INSERT INTO public.headrace_key_versions VALUES (-3821517011072199473, 2, NULL, '\x3a323d81a2ca381322049112');
INSERT INTO public.headrace_key_versions VALUES (-3416826720995420143, 3, NULL, '\x69d15981a2ca38132204910f');
INSERT INTO public.headrace_key_versions VALUES (-2798063653149857746, 3, NULL, '\x15064b81a2ca381322049113');
INSERT INTO public.headrace_key_versions VALUES (-2518756326519913507, 2, NULL, '\x2dfad881a2ca381322049111');
INSERT INTO public.headrace_key_versions VALUES (-2490733750151837946, 3, NULL, '\xe6e65a81a2ca381322049110');
INSERT INTO public.headrace_key_versions VALUES (898430541396299125, 2, NULL, '\xe6597a81a2ca38132204910f');
INSERT INTO public.headrace_key_versions VALUES (6854086182284831707, 2, NULL, '\x7635fd81a2ca381322049110');
INSERT INTO public.headrace_key_versions VALUES (9179960291132411333, 3, NULL, '\x4b4d2181a2ca381322049111');
INSERT INTO public.headrace_positions VALUES ('orders', 'stored_orders-0', '19', 1798689268.429356, '19 0 19 1798689002274 154050159 -1');
INSERT INTO public.headrace_positions VALUES ('orders', 'stored_orders-1', '19', 1798689268.429458, '19 0 19 1798689002274 1234604753 -1');
INSERT INTO public.headrace_positions VALUES ('latest', 'stored_orders-0', '19', 1798689313.524635, '19 0 19 1798689002274 154050159 1798689312921');
INSERT INTO public.headrace_positions VALUES ('latest', 'stored_orders-1', '19', 1798689313.557701, '19 0 19 1798689002274 1234604753 1798689312921');
INSERT INTO public.headrace_positions VALUES ('items', 'stored_items-0', '39', 1798689346.43764, '39 0 39 1798689006760 3150868222 1798689345758');
INSERT INTO public.headrace_positions VALUES ('visits', 'stored_visits-partition-0', '4:0:19:20', NULL, '4:0:19:20 held');
INSERT INTO public.headrace_positions VALUES ('visits', 'stored_visits-partition-1', '5:0:19:20', NULL, '5:0:19:20 held');
INSERT INTO public.headrace_positions VALUES ('clicks', 'stored_clicks', '40', 1798689490.619322, '40 1798689002766530840 1798689383248259898');
INSERT INTO public.headrace_routes VALUES ('4200f95162a0c14d', 'items', '"items"', '[]', '{"key": ["id"]}', 'table items keyed by id', '{"name": "items", "full_name": "\"public\".\"items\"", "place": ["public", "items"], "scope": 16391, "exists": false, "serial": null, "marked": false}', 0);
INSERT INTO public.headrace_schemas VALUES ('"public"."orders"', '{"ours": true, "serial": 16504, "columns": {"id": {"field": "id", "sql_type": "bigint", "inferred": "integer", "spells": false}, "cents": {"field": "cents", "sql_type": "bigint", "inferred": "integer", "spells": false}, "note": {"field": "note", "sql_type": "text", "inferred": "text", "spells": false}}}', NULL, NULL, NULL);
INSERT INTO public.headrace_schemas VALUES ('"public"."latest"', '{"ours": true, "serial": 16510, "columns": {"id": {"field": "id", "sql_type": "bigint", "inferred": "integer", "spells": false}, "cents": {"field": "cents", "sql_type": "bigint", "inferred": "integer", "spells": false}, "note": {"field": "note", "sql_type": "text", "inferred": "text", "spells": false}, "customer": {"field": "customer", "sql_type": "text", "inferred": null, "spells": false}}}', NULL, NULL, NULL);
INSERT INTO public.headrace_schemas VALUES ('"public"."clicks"', '{"ours": true, "serial": 16517, "columns": {"id": {"field": "id", "sql_type": "bigint", "inferred": "integer", "spells": false}, "cents": {"field": "cents", "sql_type": "bigint", "inferred": "integer", "spells": false}, "note": {"field": "note", "sql_type": "text", "inferred": "text", "spells": false}}}', NULL, NULL, NULL);
INSERT INTO public.headrace_schemas VALUES ('"public"."visits"', '{"ours": true, "serial": 16522, "columns": {"id": {"field": "id", "sql_type": "bigint", "inferred": "integer", "spells": false}, "cents": {"field": "cents", "sql_type": "bigint", "inferred": "integer", "spells": false}, "note": {"field": "note", "sql_type": "text", "inferred": "text", "spells": false}}}', NULL, NULL, NULL);
INSERT INTO public.headrace_sequences VALUES ('clicks', 'stored_clicks', 0, '\xfeffffffff1901');
INSERT INTO public.headrace_version VALUES (2);
INSERT INTO public.latest VALUES (30, 3000, 'é 30', '0');
INSERT INTO public.latest VALUES (32, 3200, 'é 32', '2');
INSERT INTO public.latest VALUES (34, 3400, 'é 34', '4');
INSERT INTO public.latest VALUES (36, 3600, 'é 36', '6');
INSERT INTO public.latest VALUES (38, 3800, 'é 38', '8');
INSERT INTO public.latest VALUES (31, 3100, 'é 31', '1');
INSERT INTO public.latest VALUES (33, 3300, 'é 33', '3');
INSERT INTO public.latest VALUES (35, 3500, 'é 35', '5');
INSERT INTO public.latest VALUES (37, 3700, 'é 37', '7');
INSERT INTO public.latest VALUES (39, 3900, 'é 39', '9');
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
SELECT pg_catalog.setval('public.headrace_dead_letters_id_seq', 44, true);
SELECT pg_catalog.setval('public.headrace_history_id_seq', 11, true);
SELECT pg_catalog.setval('public.headrace_key_origins_id_seq', 4, true);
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
ALTER TABLE ONLY public.headrace_key_origins
    ADD CONSTRAINT headrace_key_origins_destination_part_log_id_ingest_epoch_key UNIQUE (destination, part, log_id, ingest, epoch);
ALTER TABLE ONLY public.headrace_key_origins
    ADD CONSTRAINT headrace_key_origins_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.headrace_key_versions
    ADD CONSTRAINT headrace_key_versions_pkey1 PRIMARY KEY (slot);
ALTER TABLE ONLY public.headrace_outbox
    ADD CONSTRAINT headrace_outbox_pkey PRIMARY KEY (ingest, epoch, target, number);
ALTER TABLE ONLY public.headrace_positions
    ADD CONSTRAINT headrace_positions_pkey PRIMARY KEY (ingest, part);
ALTER TABLE ONLY public.headrace_relays
    ADD CONSTRAINT headrace_relays_pkey PRIMARY KEY (ingest, epoch, target);
ALTER TABLE ONLY public.headrace_routes
    ADD CONSTRAINT headrace_routes_pkey PRIMARY KEY (ingest_id, name);
ALTER TABLE ONLY public.headrace_schemas
    ADD CONSTRAINT headrace_schemas_pkey PRIMARY KEY (destination);
ALTER TABLE ONLY public.headrace_sequences
    ADD CONSTRAINT headrace_sequences_pkey PRIMARY KEY (ingest, part, block);
ALTER TABLE ONLY public.headrace_staged_files
    ADD CONSTRAINT headrace_staged_files_pkey PRIMARY KEY (destination, name);
ALTER TABLE ONLY public.latest
    ADD CONSTRAINT latest_pkey PRIMARY KEY (customer);
CREATE INDEX headrace_dead_letters_by_id ON public.headrace_dead_letters USING btree (ingest, id);
CREATE INDEX headrace_dead_letters_by_position ON public.headrace_dead_letters USING btree (ingest, part, "position");
CREATE INDEX headrace_deleted_keys ON public.headrace_key_versions USING btree (origin, deleted_at) WHERE (deleted_at IS NOT NULL);
