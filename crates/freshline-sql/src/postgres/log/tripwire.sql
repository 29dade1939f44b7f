-- The plan depends on the objects that the unused branch mentions, and takes no lock on them.
SELECT freshline.plan_id() WHERE CASE WHEN false THEN {mentions} ELSE true END
