"""What a PostgreSQL table is like, as queries of the catalog."""

FIND = """
    SELECT c.oid, nspname, relkind, row_security_active(c.oid),
        has_database_privilege(current_database(), 'TEMP'), obj_description(c.oid, 'pg_class'),
        relkind = 'r' AND relpersistence = 'p', has_table_privilege(c.oid, 'INSERT'),
        ARRAY(
            SELECT json_agg(attname) FROM pg_index
                JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey[:indnkeyatts - 1])
            WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid
                AND indpred IS NULL AND indexprs IS NULL
            GROUP BY indexrelid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = $1 AND nspname = ANY(coalesce($2::name[], current_schemas(false)))
    ORDER BY array_position(current_schemas(false), nspname) LIMIT 1"""
# A domain, or an array of one, is followed down to its base type. Without the OFFSET, each publish would
# scan pg_type, which has two rows for every table in the database.
COLUMNS = """
    WITH RECURSIVE layers AS (
        SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, attnotnull AS required,
            atthasdef OR attidentity <> '' AS has_default,
            attgenerated <> '' OR attidentity = 'a' AS generated, false AS listed, 0 AS depth
        FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, attname, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            greatest(modifier, typtypmod), required OR typnotnull AND NOT listed,
            has_default OR typdefault IS NOT NULL AND NOT listed,
            generated, listed OR typtype <> 'd', depth + 1
        FROM layers, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) its
        WHERE typtype = 'd' OR typcategory = 'A' AND NOT listed)
    SELECT DISTINCT ON (attnum)
        attname, format_type(type, modifier) || CASE WHEN listed THEN '[]' ELSE '' END,
        required, has_default, generated,
        (SELECT typcategory IN ('C', 'G', 'R') OR typname IN ('vector', 'halfvec', 'cube')
            FROM pg_type WHERE oid = type),
        has_column_privilege($1::oid, attnum, 'INSERT')
    FROM layers ORDER BY attnum, depth DESC"""
# Whether the table, or a partition of it, can tell one statement from several, and one order from another.
# A trigger that runs before each row sees the rows before it, and a foreign key only its own row.
ORDERING = """
    WITH parts AS (SELECT $1::oid AS oid_of UNION SELECT relid FROM pg_partition_tree($1::oid))
    SELECT
        EXISTS (SELECT FROM pg_trigger JOIN parts ON tgrelid = oid_of
            WHERE NOT tgisinternal AND tgtype & 3 <> 3)
        OR EXISTS (SELECT FROM pg_constraint JOIN parts
            ON confrelid = oid_of OR conrelid = oid_of AND condeferrable)
        OR EXISTS (SELECT FROM pg_rewrite JOIN parts ON ev_class = oid_of),
        EXISTS (SELECT FROM pg_trigger JOIN parts ON tgrelid = oid_of WHERE NOT tgisinternal)
        OR EXISTS (
            SELECT FROM pg_index JOIN parts ON indrelid = oid_of WHERE indisunique OR indisexclusion
            GROUP BY indrelid HAVING count(*) > 1)
        OR EXISTS (
            SELECT FROM pg_attribute JOIN parts ON attrelid = oid_of WHERE atthasdef OR attidentity <> '')"""
# Among these tables and their partitions, one that is unlogged, temporary or foreign.
NOT_DURABLE = """
    SELECT oid, oid::regclass::text, CASE relkind WHEN 'f' THEN 'f' ELSE relpersistence::text END
    FROM pg_class
    WHERE (relkind = 'f' OR relkind = 'r' AND relpersistence <> 'p') AND oid IN (
        SELECT unnest($1::oid[]) UNION SELECT relid FROM unnest($1::oid[]) root, pg_partition_tree(root))
    ORDER BY 2 LIMIT 1"""
READ_BY_VIEW = """
    WITH RECURSIVE used AS (
        SELECT $1::oid AS relation
        UNION
        SELECT refobjid FROM used
            JOIN pg_class viewed ON viewed.oid = relation AND relkind = 'v'
            JOIN pg_rewrite r ON ev_class = relation
            JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
        WHERE refclassid = 'pg_class'::regclass)
    SELECT relation FROM used"""
# Whether the user lacks INSERT, SELECT, UPDATE and DELETE. An upsert reads and updates what it inserts.
LACKING = """
    WITH inserted AS (
        SELECT attnum FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
            AND has_column_privilege($1::oid, attnum, 'INSERT'))
    SELECT current_user, has_schema_privilege(relnamespace, 'USAGE'),
        NOT has_any_column_privilege(oid, 'INSERT'),
        NOT has_any_column_privilege(oid, 'SELECT')
            OR EXISTS (SELECT FROM inserted WHERE NOT has_column_privilege(oid, attnum, 'SELECT')),
        NOT has_any_column_privilege(oid, 'UPDATE')
            OR EXISTS (SELECT FROM inserted WHERE NOT has_column_privilege(oid, attnum, 'UPDATE')),
        NOT has_table_privilege(oid, 'DELETE')
    FROM pg_class WHERE oid = $1::oid"""
# A column that needs a value, which neither the user, a default nor a trigger can give.
UNFILLED = """
    SELECT attname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attnotnull
        AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL
        AND NOT has_column_privilege(attrelid, attnum, 'INSERT')
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal)
    ORDER BY attnum LIMIT 1"""
# A row if the server has lz4 and nobody has chosen another method. A column's own choice prevails anyway.
MAY_CHOOSE_LZ4 = """
    SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
        AND (source = 'default' OR setting = 'lz4')"""
