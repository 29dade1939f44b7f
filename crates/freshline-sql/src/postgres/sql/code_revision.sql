CREATE OR REPLACE FUNCTION freshline.code_revision(functions name[]) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
RETURN (
{code});
END $$;
