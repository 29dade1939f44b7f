-- Fails by name if scripts may not read the clock, by which entries expire.
local time = redis.pcall('TIME')
if time.err then
  return redis.error_reply('FRESHLINE it does not let scripts call TIME, by which entries expire: allow that command')
end
return 0
