-- How far behind each subscriber of the namespace $1 is.
SELECT coalesce(json_agg(json_build_object(
  'name', name,
  'tables', definition->'subscription'->'tables',
  -- A whole-table event that is owed has no row in the log.
  'pending', least(100000, greatest(waiting.size, (NOT cursor @> jsonb_build_object(
    'epoch', (SELECT token FROM freshline.current_epoch), 'losses', losses,
    'fingerprints', freshline.feed_fingerprints(definition)))::integer)),
  'lag', coalesce(greatest(date_part('epoch', now() - waiting.oldest), 0), 0),
  'served', coalesce(held_until > now(), false),
  'delivered_at', to_char(delivered_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
  'last_error', last_error
) ORDER BY name COLLATE "C"), '[]')::text
FROM freshline.freshline_subscribers, LATERAL (
  SELECT count(*) AS size, min(at) AS oldest FROM freshline.pending(cursor, 200000)
  WHERE freshline.is_for(definition, relation, quiet)) waiting
WHERE namespace = $1
-- No answer makes the caller put back what is missing, and ask again.
HAVING EXISTS (SELECT FROM freshline.current_epoch)
  AND count(*) >= (SELECT count(*) FROM jsonb_object_keys(freshline.manifest()->'subscribers'->$1))
