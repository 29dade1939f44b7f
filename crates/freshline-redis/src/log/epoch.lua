#!lua flags=allow-oom
-- Runs before every step on the log, and begins a new epoch at any sign that data was lost.
--
-- The log and its registry are one hash, KEYS[1], so Redis can lose all of it but never a part:
--   format, lease       these outlast an epoch
--   server              the process, and the line of replication, that the epoch belongs to
--   epoch, generation   its id, and a number that is higher in each later epoch
--   started             when it began
--   last, pruned        the newest commit, and the newest that was dropped
--   changes, bytes      the size of the retained commits
--   c:ID, n:ID          a commit's changes; its nonce, time and size
--   members, m:ID, x:ID the registered ids; a member's acknowledgement; whether it is expelled
--
-- The log is bounded, so it may write to a full Redis.
local LOG = KEYS[1]
local step, nonce, lease = ARGV[1], ARGV[2], ARGV[3]
-- The furthest that the caller has seen the log.
local seen = { epoch = ARGV[4], generation = tonumber(ARGV[5]), last = tonumber(ARGV[6]), nonce = ARGV[7] }
local FIRST_ARGUMENT = 8

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The 40 digits after `field` in a reply to INFO, unless the server refused the command or left the field out.
local function id_in(info, field)
  if type(info) ~= 'string' then return nil end
  local _, stop = info:find(field, 1, true)
  return stop and info:sub(stop + 1, stop + 40)
end
local replication = redis.pcall('INFO', 'replication')
local run_id, replication_id = id_in(redis.pcall('INFO', 'server'), '\nrun_id:'), id_in(replication, '\nmaster_replid:')
if not (run_id and replication_id) then
  return redis.error_reply('FRESHLINE it does not let scripts call INFO, by which the change log notices a restart ' ..
    'or a failover: allow that command, or keep the log in a database')
end
if not replication:find('\nrole:master', 1, true) then
  return redis.error_reply('READONLY the change log needs the primary, and this is a replica')
end
-- A former primary that is promoted again has its old run_id, but a new replication id.
local server = run_id .. replication_id

local log = {}
local FIELDS = { 'format', 'lease', 'server', 'epoch', 'generation', 'started', 'last', 'pruned' }
local function load()
  local values = redis.call('HMGET', LOG, unpack(FIELDS))
  for index, field in ipairs(FIELDS) do
    log[field] = (field == 'server' or field == 'epoch') and values[index] or tonumber(values[index] or '')
  end
end

-- A commit's nonce, time, number of changes and length.
local function note(id)
  return (redis.call('HGET', LOG, 'n:' .. id) or ''):match('^(%x+) (%d+) (%d+) (%d+)$')
end

local function renew()
  lease = log.lease or tonumber(lease)
  local generation = math.max(now, (log.generation or 0) + 1, seen.generation + 1)
  local epoch = redis.sha1hex(server .. time[1] .. time[2] .. nonce .. generation):sub(1, 16)
  redis.call('UNLINK', LOG)
  redis.call('HSET', LOG, 'format', 1, 'lease', lease, 'server', server, 'epoch', epoch,
    'generation', generation, 'started', now, 'last', 0, 'pruned', 0, 'n:0', epoch .. ' 0 0 0')
  load()
end

-- Whether an older copy has replaced the log within one process.
local function rolled_back()
  if seen.epoch ~= log.epoch then return seen.generation >= log.generation end
  return seen.last >= log.pruned and note(seen.last) ~= seen.nonce
end

load()
if (log.format or 1) > 1 then
  return redis.error_reply('FRESHLINE the log is in format ' .. log.format .. ', of a newer release: upgrade this node')
end
if log.server ~= server or rolled_back() then renew() end

