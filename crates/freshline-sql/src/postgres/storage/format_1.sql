-- The manifest of a schema of format 1, which kept the same facts in tables.
SELECT jsonb_build_object(
  'schema', jsonb_build_object('format', 1, 'revision', '', 'routines', ARRAY[
    'catalog_rows', 'change', 'changes', 'code_revision', 'cursor_at', 'digest', 'digest_rest', 'feed_fingerprints',
    'fetch', 'fingerprints', 'grant_to', 'is_intact', 'page', 'pending', 'poll', 'prune', 'renew', 'subscribe',
    'summary', 'survey', 'usable']),
  'settings', jsonb_build_object(
    'lease_micros', coalesce((SELECT (date_part('epoch', lease) * 1e6)::bigint FROM freshline.meta), 0)),
  'namespaces', (SELECT coalesce(jsonb_object_agg(name, watches), '{}') FROM freshline.namespaces),
  'watches', (
    SELECT coalesce(jsonb_object_agg(relation, jsonb_build_object(
      'schema', schema_name, 'table', table_name, 'watch', watch, 'revision', '')), '{}')
    FROM freshline.watches),
  'subscribers', (
    SELECT coalesce(jsonb_object_agg(namespace, definitions), '{}')
    FROM (SELECT namespace, jsonb_object_agg(name, definition) AS definitions FROM freshline.subscribers GROUP BY 1) s))
