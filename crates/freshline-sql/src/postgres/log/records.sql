-- The newest $1 of the operators' invalidations.
SELECT coalesce(json_agg(json_build_object(
  'at', to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), 'actor', actor, 'reason', reason, 'tags', tags
) ORDER BY id DESC), '[]')::text
FROM (SELECT * FROM freshline.freshline_invalidations ORDER BY id DESC LIMIT $1) newest
