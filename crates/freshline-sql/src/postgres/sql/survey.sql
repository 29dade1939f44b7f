SELECT json_build_array(
  freshline.survey($1, $2, $3)::json,
  has_function_privilege(to_regproc('freshline.code_revision'), 'EXECUTE') IS TRUE
)::text
