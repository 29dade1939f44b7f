-- What `install` has stored, and the triggers that are really there. Unless they are NULL, $1 and $2 limit
-- it to the relations with these OIDs and tag names, and $3 names their triggers' functions.
SELECT json_build_object(
  'lease', (manifest->'settings'->>'lease_micros')::bigint / 1e6,
  'watches', (SELECT coalesce(json_object_agg(key, value->'watch'), '{}') FROM jsonb_each(manifest->'watches')
    WHERE $2 IS NULL OR key = ANY ($2)),
  'revisions', (SELECT coalesce(json_object_agg(key, value->'revision'), '{}') FROM jsonb_each(manifest->'watches')
    WHERE $2 IS NULL OR key = ANY ($2)),
  'subscribers', ARRAY(
    SELECT json_build_array(service.key, subscriber.value)
    FROM jsonb_each(manifest->'subscribers') service, jsonb_each(service.value) subscriber),
  'functions', (
    SELECT coalesce(json_object_agg(proname, json_build_object('source', prosrc, 'triggers', (
      -- Type 29 is AFTER INSERT OR UPDATE OR DELETE, FOR EACH ROW. Only ENABLE ALWAYS covers replica sessions.
      SELECT coalesce(json_object_agg(tgrelid, tgenabled = 'A' AND tgtype = 29 AND tgqual IS NULL AND tgattr = ''), '{}')
      FROM pg_depend JOIN pg_trigger t ON classid = 'pg_trigger'::regclass AND t.oid = objid
      WHERE refclassid = 'pg_proc'::regclass AND refobjid = p.oid))), '{}')
    FROM pg_proc p WHERE pronamespace = 'freshline'::regnamespace AND prorettype = 'trigger'::regtype
      AND ($1 IS NULL OR proname = ANY ($3::name[]))),
  'fingerprints', (
    SELECT coalesce(json_object_agg(root, fingerprint), '{}')
    FROM freshline.fingerprints(coalesce($1, ARRAY(
      SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'))))
)::text FROM freshline.manifest() manifest
