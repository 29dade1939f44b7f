-- A cursor from an earlier epoch is not stored, since its ids may have been used again. What it passed is
-- delivered once more.
UPDATE freshline.freshline_subscribers
SET cursor = CASE WHEN EXISTS (SELECT FROM freshline.current_epoch WHERE token = ($4::jsonb->>'epoch')::bigint)
    THEN $4::jsonb ELSE cursor END,
  delivered_at = now(), last_error = NULL
WHERE namespace = $1 AND name = $2 AND relay = $3
RETURNING 1
