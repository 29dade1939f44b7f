-- What polls use to notice that the catalog has changed. Nothing here takes a lock on a user's table.

-- The schemas in which a bare name is looked up. Only some sessions have a temporary one.
CREATE FUNCTION freshline.search_path() RETURNS name[] LANGUAGE sql STABLE
RETURN array_remove(current_schemas(false), pg_my_temp_schema()::regnamespace::name);

-- What plans rely on besides each root's definition: its unique indexes and policies, who may use its schema,
-- which relation its bare name means, and the roles whose privileges apply. A view also uses its owner's.
CREATE FUNCTION freshline.context_rows(roots oid[]) RETURNS TABLE (root oid, catalog text, owner oid, mark text)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
  path constant oid[] := ARRAY(
    SELECT n.oid FROM unnest(freshline.search_path()) WITH ORDINALITY p (name, place)
    JOIN pg_namespace n ON nspname = name ORDER BY place);
  me constant oid := (SELECT oid FROM pg_roles WHERE rolname = current_user);
  database_owner constant oid := (SELECT datdba FROM pg_database WHERE datname = current_database());
BEGIN
  RETURN QUERY WITH RECURSIVE relations AS (
    SELECT oid AS root, relname, relnamespace, CASE WHEN relkind = 'v' THEN relowner ELSE me END AS reader
    FROM pg_class WHERE oid = ANY (roots)
  ), roles (reader, role) AS (
    SELECT DISTINCT reader, unnest(ARRAY[reader, me]) FROM relations
    UNION
    SELECT reader, roleid FROM roles JOIN pg_auth_members ON member = role
  ), powers AS MATERIALIZED (
    SELECT reader, role, concat(rolsuper, rolinherit, rolbypassrls, role = database_owner,
      (SELECT sum(xmin::text::bigint) FROM pg_auth_members WHERE member = role)) AS mark
    FROM roles JOIN pg_roles r ON r.oid = role
  )
  SELECT root, 'index', indexrelid, i.xmin::text
  FROM relations JOIN pg_index i ON indrelid = root WHERE indisunique AND indisvalid
  UNION ALL
  SELECT root, 'policy', p.oid, p.xmin::text FROM relations JOIN pg_policy p ON polrelid = root
  UNION ALL
  SELECT root, 'schema', n.oid, n.xmin::text FROM relations JOIN pg_namespace n ON n.oid = relnamespace
  UNION ALL
  SELECT root, 'rival', c.oid, '' FROM relations r JOIN pg_class c ON c.relname = r.relname
  WHERE array_position(path, c.relnamespace) < array_position(path, r.relnamespace)
  UNION ALL
  SELECT root, 'role', role, mark FROM relations JOIN powers USING (reader);
END $$;

CREATE FUNCTION freshline.contexts(roots oid[]) RETURNS TABLE (root oid, context bigint)
LANGUAGE sql STABLE AS $$
  SELECT root, hashtextextended(string_agg(line, ' ' ORDER BY line COLLATE "C"), 0)
  FROM freshline.context_rows(roots), concat(catalog, owner, ':', mark) line
  GROUP BY root
$$;

-- For each of these names, its relation's fingerprint and the objects that can change that.
CREATE FUNCTION freshline.footprints(relations text[], schema_names name[], table_names name[]) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  path constant name[] := freshline.search_path();
BEGIN
  RETURN (
    WITH wanted AS (
      SELECT w.*, (
        SELECT c.oid FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid
        WHERE nspname = schema_name AND relname = table_name AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')) AS id
      FROM unnest(relations, schema_names, table_names) w (relation, schema_name, table_name)
    ), ids AS (
      SELECT array_agg(id) FILTER (WHERE id IS NOT NULL) AS ids FROM wanted
    ), found AS (
      SELECT root, catalog, owner FROM ids, freshline.catalog_rows(ids)
      UNION
      SELECT root, catalog, owner FROM ids, freshline.context_rows(ids)
    ), objects AS (
      SELECT root,
        array_agg(owner::bigint ORDER BY owner) FILTER (WHERE catalog IN ('class', 'index')) AS classes,
        array_agg(owner::bigint ORDER BY owner) FILTER (WHERE catalog = 'type') AS types,
        array_agg(owner::bigint ORDER BY owner) FILTER (WHERE catalog = 'role') AS roles
      FROM found GROUP BY root
    ), prints AS (
      SELECT root, fingerprint # context AS fingerprint
      FROM ids, freshline.fingerprints(ids) JOIN freshline.contexts(ids) USING (root)
    )
    SELECT coalesce(json_object_agg(relation, json_build_object(
      'fingerprint', fingerprint,
      'classes', coalesce(classes, '{}'), 'types', coalesce(types, '{}'), 'roles', coalesce(roles, '{}'),
      'functions', ARRAY(
        SELECT proname FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = id AND pronamespace = 'freshline'::regnamespace ORDER BY 1),
      'rival_schemas', ARRAY(
        SELECT oid::bigint FROM pg_namespace WHERE nspname = ANY (
          path[:array_position(path, schema_name) - 1] || CASE WHEN id IS NULL THEN ARRAY[schema_name] END)
        ORDER BY 1))), '{}')::text
    FROM wanted LEFT JOIN objects ON objects.root = id LEFT JOIN prints ON prints.root = id);
END $$;

-- A number that changes with every configuration and dictionary of text search.
CREATE FUNCTION freshline.search_revision() RETURNS numeric LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT sum(xmin::text::bigint) FROM (
    SELECT xmin FROM pg_ts_config UNION ALL SELECT xmin FROM pg_ts_config_map
    UNION ALL SELECT xmin FROM pg_ts_dict) search);
END $$;

-- A number that changes with the labels of an enum, the constraints of a domain or the fields of a composite type.
CREATE FUNCTION freshline.parts_revision(type oid, kind "char", relation oid) RETURNS numeric
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF kind = 'e' THEN
    RETURN (SELECT sum(xmin::text::bigint) FROM pg_enum WHERE enumtypid = type);
  ELSIF kind = 'd' THEN
    RETURN (SELECT sum(xmin::text::bigint) FROM pg_constraint WHERE conrelid = 0 AND contypid = type);
  END IF;
  RETURN (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = relation);
END $$;

-- For each of these names, a number that changes with the functions and types that have it, and with the
-- schemas that they are in. Polls run this, and PostgreSQL starts every subquery of a plan whether or not it is
-- reached, so what few names need is in the two functions above.
CREATE FUNCTION freshline.name_revisions(names name[]) RETURNS TABLE (name name, revision integer)
LANGUAGE sql STABLE AS $$
  SELECT proname, pg_catalog.hash_array(ARRAY[p.xmin, CASE WHEN p.oid >= 16384 THEN (
      SELECT xmin FROM pg_namespace WHERE oid = pronamespace) END])
    # CASE WHEN proargtypes[0] IN ('regconfig'::regtype, 'regdictionary'::regtype)
      THEN hash_numeric(freshline.search_revision()) ELSE 0 END
  FROM pg_proc p WHERE proname = ANY (names) AND prorettype <> 'trigger'::regtype
  UNION ALL
  SELECT typname, hashtext(concat(t.oid, ':', t.xmin, ':',
    (SELECT xmin FROM pg_namespace WHERE oid = typnamespace), ':',
    CASE WHEN typtype IN ('e', 'd', 'c') THEN freshline.parts_revision(t.oid, typtype, typrelid) END))
  -- The cast keeps the planner from walking the index of OIDs, which holds two types for every table.
  FROM pg_type t WHERE typname = ANY (names) AND t.oid::bigint >= 16384
$$;

-- A number that changes with the operators, casts and collations that are not built in.
CREATE FUNCTION freshline.operator_revision() RETURNS TABLE (revision bigint) LANGUAGE sql STABLE AS $$
  SELECT coalesce(sum(hashtext(xmin::text)), 0) FROM (
    SELECT xmin FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_collation WHERE oid >= 16384) own
$$;

-- The revisions of all functions, types and operators, which are read together with the whole catalog.
CREATE FUNCTION freshline.revisions() RETURNS text LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
  RETURN json_build_object(
    'operators', (SELECT revision FROM freshline.operator_revision()),
    'names', (
      SELECT json_object_agg(name, revision) FROM (
        SELECT name, sum(revision) AS revision FROM freshline.name_revisions(ARRAY(
          SELECT proname FROM pg_proc UNION SELECT typname FROM pg_type WHERE oid >= 16384))
        GROUP BY name) named));
END $$;

-- Three numbers, which change with: the installation and the search path; the code of these names; and what
-- else can change a fingerprint without making PostgreSQL discard the plans that mention its relation.
CREATE FUNCTION freshline.marks(code name[], roles oid[], types oid[], names name[], rival_schemas oid[])
RETURNS bigint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  marks bigint[];
BEGIN
  marks := (SELECT ARRAY[
    hashtext(concat((SELECT xmin FROM freshline.freshline_meta WHERE one), freshline.search_path())),
    (SELECT revision FROM freshline.operator_revision()),
    (SELECT hash_array_extended(ARRAY(
      SELECT xmin::text FROM pg_auth_members WHERE member = ANY (roles)
      UNION ALL SELECT concat(rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE oid = ANY (roles)
      UNION ALL SELECT datdba::text FROM pg_database WHERE datname = current_database()), 0))]);
  -- Most nodes need none of the rest, and starting a scan costs more than running it.
  IF code <> '{}' THEN
    marks[2] := marks[2] + (SELECT coalesce(sum(revision), 0) FROM freshline.name_revisions(code));
  END IF;
  IF types <> '{}' THEN
    marks[3] := marks[3] # (SELECT hash_array_extended(ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = ANY (types)), 0));
  END IF;
  IF rival_schemas <> '{}' THEN
    marks[3] := marks[3] # (SELECT hash_array_extended(ARRAY(
      SELECT oid FROM pg_class WHERE relname = ANY (names) AND relnamespace = ANY (rival_schemas)), 0));
  END IF;
  RETURN marks;
END $$;

-- A number that changes with the catalog rows of these objects. It stands in for tripwires behind a pooler.
CREATE FUNCTION freshline.object_digest(classes oid[], functions name[], schemas name[]) RETURNS bigint
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (SELECT hash_array_extended(ARRAY(
    SELECT xmin FROM pg_class WHERE oid = ANY (classes)
    UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (classes) AND attnum > 0
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY (classes)
    UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class = ANY (classes)
    UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (classes)
    UNION ALL SELECT xmin FROM pg_policy WHERE polrelid = ANY (classes)
    UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY (classes) AND indisunique
    UNION ALL SELECT xmin FROM pg_proc WHERE proname = ANY (functions)
    UNION ALL SELECT xmin FROM pg_namespace WHERE nspname = ANY (schemas)), 0));
END $$;

-- It is not really immutable. Saying so makes the planner call it, so the result names the plan.
CREATE FUNCTION freshline.plan_id() RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN hashtextextended(gen_random_uuid()::text, 0);
END $$;
