-- What `check` and `status` warn of, for the namespace $1.
SELECT json_build_object(
  'oldest_seconds', (
    SELECT greatest(date_part('epoch', now() - at), 0) FROM freshline.freshline_changes ORDER BY xid, at LIMIT 1),
  'log_size', pg_size_pretty(pg_total_relation_size('freshline.freshline_log')),
  'has_nodes', EXISTS (SELECT FROM freshline.freshline_members WHERE NOT expelled),
  'publications', ARRAY(
    SELECT pubname FROM pg_publication p, pg_class c
    WHERE c.oid = 'freshline.freshline_log'::regclass AND relpersistence = 'p' AND (puballtables
      OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)
      OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = relnamespace))),
  'is_on_a_path', EXISTS (
    SELECT FROM pg_roles r WHERE rolname = 'freshline' AND has_schema_privilege(r.oid, 'freshline', 'USAGE')
      AND strpos(coalesce((
        SELECT setting FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE starts_with(setting, 'search_path=') AND setrole IN (0, r.oid)
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole DESC, setdatabase DESC LIMIT 1), '$user'), '$user') > 0),
  'unreadable', ARRAY(
    SELECT relation FROM jsonb_object_keys(freshline.manifest()->'namespaces'->$1) relation,
      jsonb_extract_path(freshline.manifest(), 'watches', relation, 'watch') watch
    WHERE watch IS NOT NULL AND NOT has_table_privilege('freshline.freshline_log'::regclass, 'SELECT')
      AND NOT freshline.may_read(relation, ARRAY(SELECT jsonb_array_elements_text((watch->'by') || (watch->'keys'))),
        watch->>'version' IS NOT NULL))
)::text
