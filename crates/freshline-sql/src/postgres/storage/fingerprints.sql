-- The catalog rows that define each root: its own, its descendants', its columns' types' and casts', and its triggers'.
-- Any change to one gives it a new xmin.
CREATE FUNCTION freshline.catalog_rows(roots oid[])
RETURNS TABLE (root oid, catalog text, owner oid, writer xid)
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
    SELECT root, member, t.xmin AS writer, p.oid AS code, p.xmin AS code_writer
    FROM family JOIN pg_trigger t ON tgrelid = member JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'freshline'::regnamespace
  )
  SELECT root, 'class', member, c.xmin
  FROM (TABLE family UNION TABLE shapes) members JOIN pg_class c ON c.oid = member
  UNION ALL
  SELECT root, 'attribute', member, a.xmin
  FROM shapes JOIN pg_attribute a ON attrelid = member WHERE attnum > 0
  UNION ALL
  SELECT root, 'child', member, i.xmin FROM family JOIN pg_inherits i ON inhparent = member
  UNION ALL
  SELECT root, 'rule', root, r.xmin FROM unnest(roots) root JOIN pg_rewrite r ON ev_class = root
  UNION ALL
  SELECT root, 'label', type, e.xmin FROM types JOIN pg_enum e ON enumtypid = type
  UNION ALL
  SELECT root, 'type', type, '0' FROM types
  UNION ALL
  SELECT root, 'cast', type, k.xmin FROM types JOIN pg_cast k ON castsource = type
  UNION ALL
  SELECT root, 'trigger', member, writer FROM triggers
  UNION ALL
  SELECT DISTINCT ON (root, code) root, 'function', root, code_writer FROM triggers;
END $$;

CREATE FUNCTION freshline.fingerprints(roots oid[]) RETURNS TABLE (root oid, fingerprint bigint)
LANGUAGE sql STABLE AS $$
  SELECT root, hashtextextended(string_agg(line, ' ' ORDER BY line COLLATE "C"), 0)
  FROM freshline.catalog_rows(roots), concat(catalog, owner, ':', writer) line
  GROUP BY root
$$;
