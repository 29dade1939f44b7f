-- The temporary function's parse tree, and its body as the server writes it.
SELECT prosqlbody::text, pg_get_function_sqlbody(oid) FROM pg_proc
WHERE proname = 'freshline_query' AND pronamespace = pg_my_temp_schema()
