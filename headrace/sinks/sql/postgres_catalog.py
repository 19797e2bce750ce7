"""What a PostgreSQL table is like, as queries of the catalog."""

FIND = """
    SELECT c.oid, nspname, relkind IN ('r', 'p'), row_security_active(c.oid),
        has_database_privilege(current_database(), 'TEMP'), obj_description(c.oid, 'pg_class'),
        relpersistence <> 'p' OR relkind = 'p' AND EXISTS (
            SELECT FROM pg_partition_tree(c.oid) JOIN pg_class part ON part.oid = relid
            WHERE part.relpersistence <> 'p'),
        ARRAY(
            SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
            WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indnkeyatts = 1
                AND indpred IS NULL)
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
            FROM pg_type WHERE oid = type)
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
