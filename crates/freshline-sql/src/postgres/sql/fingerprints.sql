-- The catalog rows that define each root: its own, its descendants', its columns' types' and casts', and its triggers'.
-- Any change to one gives it a new xmin.
CREATE FUNCTION freshline.catalog_rows(roots oid[])
RETURNS TABLE (root oid, catalog text, owner oid, place tid, writer xid)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY WITH RECURSIVE family (root, member) AS (
    SELECT root, root FROM unnest(roots) root
    UNION
    SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member
  ), types (root, type) AS (
    SELECT root, atttypid FROM unnest(roots) root JOIN pg_attribute ON attrelid = root WHERE atttypid >= 16384
    UNION
    SELECT root, part FROM types JOIN pg_type t ON t.oid = type, LATERAL (
      VALUES (typelem), (typbasetype) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
    ) parts (part) WHERE part >= 16384
  ), shapes (root, member) AS (
    SELECT root, root FROM unnest(roots) root
    UNION
    SELECT root, typrelid FROM types JOIN pg_type t ON t.oid = type WHERE typrelid <> 0
  ), triggers AS (
    SELECT root, member, t.ctid AS place, t.xmin AS writer, p.ctid AS code_place, p.xmin AS code_writer
    FROM family JOIN pg_trigger t ON tgrelid = member JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'freshline'::regnamespace
  )
  SELECT root, 'class', member, c.ctid, c.xmin
  FROM (TABLE family UNION TABLE shapes) members JOIN pg_class c ON c.oid = member
  UNION ALL
  SELECT root, 'attribute', member, a.ctid, a.xmin
  FROM shapes JOIN pg_attribute a ON attrelid = member WHERE attnum > 0
  UNION ALL
  SELECT root, 'child', member, i.ctid, i.xmin FROM family JOIN pg_inherits i ON inhparent = member
  UNION ALL
  SELECT root, 'rule', root, r.ctid, r.xmin FROM unnest(roots) root JOIN pg_rewrite r ON ev_class = root
  UNION ALL
  SELECT root, 'label', type, e.ctid, e.xmin FROM types JOIN pg_enum e ON enumtypid = type
  UNION ALL
  SELECT root, 'type', type, NULL, '0' FROM types
  UNION ALL
  SELECT root, 'cast', type, k.ctid, k.xmin FROM types JOIN pg_cast k ON castsource = type
  UNION ALL
  SELECT root, 'trigger', member, place, writer FROM triggers
  UNION ALL
  SELECT DISTINCT root, 'function', root, code_place, code_writer FROM triggers;
END $$;

CREATE FUNCTION freshline.fingerprints(roots oid[]) RETURNS TABLE (root oid, fingerprint bigint)
LANGUAGE sql STABLE AS $$
  SELECT root, hashtextextended(string_agg(line, ' ' ORDER BY line COLLATE "C"), 0)
  FROM freshline.catalog_rows(roots), concat(catalog, owner, ':', writer) line
  GROUP BY root
$$;

-- Where the catalog rows of all followed relations lie, and where new ones could appear. Fetching rows by
-- their place is what keeps the check in each poll cheap.
CREATE TYPE freshline.outline AS (
  classes tid[], attributes tid[], rules tid[], triggers tid[], functions tid[], schemas tid[],
  parents oid[], types oid[], without_trigger oid[], names name[], name_spaces oid[]
);

-- Changes when a row of the outline is updated, deleted or moved, or when a new one appears.
CREATE FUNCTION freshline.digest(o freshline.outline) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT hash_array_extended(ARRAY(
    SELECT xmin FROM freshline.freshline_meta WHERE one
    UNION ALL SELECT xmin FROM pg_class WHERE ctid = ANY (o.classes)
    UNION ALL SELECT xmin FROM pg_attribute WHERE ctid = ANY (o.attributes)
    UNION ALL SELECT xmin FROM pg_trigger WHERE ctid = ANY (o.triggers)
    UNION ALL SELECT xmin FROM pg_proc WHERE ctid = ANY (o.functions)
    UNION ALL SELECT xmin FROM pg_namespace WHERE ctid = ANY (o.schemas)
  ), hashtext(current_schemas(false)::text)))
  -- Most outlines have none of the rest, and starting a scan costs more than running it.
  # CASE WHEN num_nonnulls(o.rules, o.parents, o.types, o.without_trigger, o.names) = 0 THEN 0
    ELSE freshline.digest_rest(o) END;
END $$;

CREATE FUNCTION freshline.digest_rest(o freshline.outline) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT coalesce(sum(writer::text::bigint + 1), 0) FROM (
    SELECT xmin FROM pg_rewrite WHERE ctid = ANY (o.rules)
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY (o.parents)
    UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY (o.types)
    UNION ALL SELECT xmin FROM pg_cast WHERE castsource = ANY (o.types)
    UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (o.without_trigger)
    UNION ALL SELECT xmin FROM pg_class WHERE relname = ANY (o.names) AND relnamespace = ANY (o.name_spaces)
  ) writers (writer));
END $$;

CREATE FUNCTION freshline.is_intact(o freshline.outline, digest bigint) RETURNS boolean
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
RETURN freshline.digest(o) = digest;

-- The outline of these relations, its digest, and the fingerprint of each that exists.
CREATE FUNCTION freshline.survey(relations text[], schema_names name[], table_names name[]) RETURNS text
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
  WITH wanted AS (
    SELECT w.*, c.oid AS id, n.oid AS space, n.ctid AS space_place
    FROM unnest(relations, schema_names, table_names) w (relation, schema_name, table_name)
    LEFT JOIN pg_namespace n ON nspname = schema_name
    LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = table_name
  ), found AS (
    SELECT * FROM freshline.catalog_rows(ARRAY(SELECT id FROM wanted WHERE id IS NOT NULL))
  ), members AS (
    SELECT c.* FROM pg_class c WHERE c.oid IN (SELECT owner FROM found WHERE catalog = 'class')
  ), outlined AS (
    SELECT ROW(
      array_agg(place) FILTER (WHERE catalog = 'class'),
      array_agg(place) FILTER (WHERE catalog = 'attribute'),
      array_agg(place) FILTER (WHERE catalog = 'rule'),
      array_agg(place) FILTER (WHERE catalog = 'trigger'),
      array_agg(place) FILTER (WHERE catalog = 'function'),
      (SELECT array_agg(DISTINCT space_place) FROM wanted),
      -- Any other table's own row changes when it gets its first child.
      (SELECT array_agg(oid) FROM members WHERE relhassubclass OR relkind = 'p'),
      array_agg(DISTINCT owner) FILTER (WHERE catalog = 'type'),
      (SELECT array_agg(oid) FROM members
       WHERE relkind IN ('r', 'p') AND oid NOT IN (SELECT owner FROM found WHERE catalog = 'trigger')),
      -- Names that are missing, or that a new relation earlier in the search path would take over.
      (SELECT array_agg(table_name) FROM wanted
       WHERE id IS NULL OR schema_name = ANY ((current_schemas(false))[2:])),
      ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (current_schemas(false) || schema_names))
    )::freshline.outline AS outline FROM found
  )
  SELECT json_build_object(
    'outline', outline::text,
    'digest', freshline.digest(outline),
    'fingerprints', (
      SELECT coalesce(json_object_agg(relation, fingerprint), '{}')
      FROM wanted JOIN freshline.fingerprints(ARRAY(SELECT id FROM wanted)) ON root = id)
  )::text FROM outlined
$$;
