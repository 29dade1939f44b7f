local MOST_BYTES, MOST_RECORDS = 64 * 1024 * 1024, 10000
-- Redis serves nobody else while a script runs.
local MOST_PRUNED = 10000

-- Drops the oldest commit. Its note stays, for a caller who has seen just that far.
local function drop()
  local id = log.pruned + 1
  local _, _, count, length = note(id)
  redis.call('HDEL', LOG, 'c:' .. id, 'n:' .. log.pruned)
  redis.call('HSET', LOG, 'pruned', id)
  log.pruned = id
  return redis.call('HINCRBY', LOG, 'changes', 0 - count),
    redis.call('HINCRBY', LOG, 'bytes', 0 - length)
end

local function members()
  return (redis.call('HGET', LOG, 'members') or ''):gmatch('%x+')
end

local function is_member(id)
  return redis.call('HEXISTS', LOG, 'm:' .. id) == 1
end

local function is_expelled(id)
  return redis.call('HEXISTS', LOG, 'x:' .. id) == 1
end

local steps = {}

function steps.position() return 0 end

-- Returns whether it continues from `after`, whether the member is registered, and each commit's time and changes.
function steps.poll(epoch, after, member)
  after = tonumber(after)
  if epoch == log.epoch and after > log.last then renew() end
  local continues = epoch == log.epoch and after >= log.pruned
  local commits = {}
  for id = (continues and after or log.pruned) + 1, log.last do
    commits[#commits + 1] = redis.call('HGET', LOG, 'c:' .. id)
  end
  return { continues and 1 or 0, is_member(member) and not is_expelled(member) and 1 or 0, commits }
end

function steps.append(changes, count, most_changes, record)
  log.last = log.last + 1
  redis.call('HSET', LOG, 'last', log.last, 'c:' .. log.last, '[' .. now .. ',' .. changes .. ']',
    'n:' .. log.last, table.concat({ nonce, now, count, #changes }, ' '))
  local kept, bytes = redis.call('HINCRBY', LOG, 'changes', count), redis.call('HINCRBY', LOG, 'bytes', #changes)
  while kept > tonumber(most_changes) or bytes > MOST_BYTES do kept, bytes = drop() end
  if record then
    redis.call('LPUSH', KEYS[2], '[' .. now .. ',' .. record .. ']')
    redis.call('LTRIM', KEYS[2], 0, MOST_RECORDS - 1)
  end
  return 0
end

function steps.prune(retention)
  for _ = 1, math.min(log.last - log.pruned, MOST_PRUNED) do
    local _, at = note(log.pruned + 1)
    if at + retention > now then break end
    drop()
  end
  return 0
end

function steps.register(id)
  if is_member(id) then return 0 end
  return redis.call('HSET', LOG, 'm:' .. id, '', 'members', (redis.call('HGET', LOG, 'members') or '') .. ' ' .. id)
end

function steps.remove(ids)
  for id in ids:gmatch('%x+') do redis.call('HDEL', LOG, 'm:' .. id, 'x:' .. id) end
  local staying = {}
  for id in members() do
    if is_member(id) then staying[#staying + 1] = id end
  end
  return redis.call('HSET', LOG, 'members', table.concat(staying, ' '))
end

function steps.expel(ids)
  for id in ids:gmatch('%x+') do
    if is_member(id) then redis.call('HSET', LOG, 'x:' .. id, 1) end
  end
  return 0
end

function steps.acknowledge(id, position)
  return is_member(id) and redis.call('HSET', LOG, 'm:' .. id, position) or 0
end

-- Returns the epoch's age in milliseconds, and each member's id, expulsion and acknowledgement.
function steps.membership()
  local rows = {}
  for id in members() do
    rows[#rows + 1] = { id, is_expelled(id) and 1 or 0, redis.call('HGET', LOG, 'm:' .. id) }
  end
  -- A clock that was set back must not hold settles up until it has caught up.
  if log.started > now then redis.call('HSET', LOG, 'started', now) end
  return { math.max(now - log.started, 0), rows }
end

local result = steps[step](unpack(ARGV, FIRST_ARGUMENT))
return { log.epoch, log.generation, log.last, (note(log.last)), log.pruned, log.lease, result }
