-- Two numbers. The first changes with the roles, the schemas and the defaults of settings. The second changes when a
-- relation takes or gives up one of these names. Only nodes that have planned for an identity, or through a function,
-- ask for them. These catalogs are small, so scanning them costs less than looking up a row for each plan.
CREATE FUNCTION freshline.premise_marks(names name[]) RETURNS bigint[] LANGUAGE plpgsql STABLE
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN ARRAY[
    -- Only a superuser can see the xmin of a role.
    (SELECT sum(hashtext(concat(oid, ' ', rolname, rolsuper, rolinherit, rolbypassrls))) FROM pg_roles)
    # hash_array_extended(ARRAY(
      SELECT xmin FROM pg_auth_members
      UNION ALL SELECT xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
      UNION ALL SELECT xmin FROM pg_db_role_setting), 0)
    # (SELECT datdba::bigint FROM pg_database WHERE datname = current_database()),
    -- The OFFSET makes the planner look each name up. It would otherwise scan a pg_class of a few hundred rows.
    hash_array_extended(ARRAY(
      SELECT ARRAY[oid, relnamespace] FROM unnest(names) name,
        LATERAL (SELECT oid, relnamespace FROM pg_class WHERE relname = name AND relpersistence <> 't' OFFSET 0) c), 0)];
END $$;
