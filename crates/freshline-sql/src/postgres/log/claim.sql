-- Lets the relay $3 serve a subscriber for $4 seconds, unless another relay holds it.
WITH claimed AS (
  UPDATE freshline.freshline_subscribers SET relay = $3, held_until = clock_timestamp() + $4 * interval '1 s'
  WHERE namespace = $1 AND name = $2 AND (relay IS NULL OR relay = $3 OR held_until <= clock_timestamp())
  RETURNING 1
)
SELECT EXISTS (TABLE claimed)::text FROM freshline.freshline_subscribers WHERE namespace = $1 AND name = $2
