-- The context of each relation in $1, and the revisions of all code if $2.
SELECT json_build_object(
  'contexts', (SELECT coalesce(json_object_agg(root, context), '{}') FROM freshline.contexts($1)),
  'revisions', CASE WHEN $2 THEN freshline.revisions()::json END
)::text
