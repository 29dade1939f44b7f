-- The position, the lease and every registered node, in one snapshot.
SELECT json_build_object(
  'epoch', token,
  'snapshot', pg_current_snapshot(),
  'lease', date_part('epoch', lease),
  'orphaned_lease', greatest(date_part('epoch', greatest(began + lease, embargo) - now()), 0),
  'members', ARRAY(SELECT json_build_array(id, expelled, m.epoch, reached) FROM freshline.freshline_members m)
)::text FROM freshline.current_epoch, freshline.freshline_meta
