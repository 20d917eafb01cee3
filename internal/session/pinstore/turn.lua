-- Keeps the queue of replicas that want a pool's turn. The whole queue expires if its first never leaves.
-- ARGV: the caller's ticket, 'take' or 'leave', the longest turn in ms, a channel, and what to announce there once it is first.
local queue = redis.call('LRANGE', KEYS[1], 0, -1)
if ARGV[2] == 'leave' then
  redis.call('LREM', KEYS[1], 0, ARGV[1])
  if queue[1] == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
  return ''
end
local queued = false
for _, ticket in ipairs(queue) do queued = queued or ticket == ARGV[1] end
if not queued then redis.call('RPUSH', KEYS[1], ARGV[1]) end
if #queue > 0 and queue[1] ~= ARGV[1] then
  return ''
end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
redis.call('PUBLISH', ARGV[4], ARGV[5])
return 'first'
