-- Reads or changes the journal: a sorted set of records, whose scores are their places. Its first
-- member is a header, whose score is minus the last place that was given.
local key, operation = KEYS[1], ARGV[1]
local header = redis.call('ZRANGEBYSCORE', key, '-inf', '(0', 'WITHSCORES', 'LIMIT', 0, 1)

-- ARGV: a place and a number of bytes. Returns the header, then a line of place and record for each.
if operation == 'read' then
  local lines, after, room = {header[1] or ''}, ARGV[2], tonumber(ARGV[3])
  while room > 0 do
    local found = redis.call('ZRANGEBYSCORE', key, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, 16)
    if #found == 0 then break end
    for i = 1, #found, 2 do
      after = string.format('%.0f', tonumber(found[i + 1]))
      lines[#lines + 1] = after .. ' ' .. found[i]
      room = room - #found[i]
    end
  end
  return table.concat(lines, '\n')
end

-- ARGV: places.
if operation == 'remove' then
  for i = 2, #ARGV do
    redis.call('ZREMRANGEBYSCORE', key, ARGV[i], ARGV[i])
  end
  return ''
end

-- ARGV: a header to leave if there is none, milliseconds to live, and records. Places follow
-- the clock, so that a server that has lost its data does not give one again.
local now = redis.call('TIME')
local place = math.max(now[1] * 1000000 + now[2], -(tonumber(header[2]) or 0))
for i = 4, #ARGV do
  place = place + 1
  redis.call('ZADD', key, 'NX', string.format('%.0f', place), ARGV[i])
end
redis.call('ZADD', key, string.format('%.0f', -place), header[1] or ARGV[2])
redis.call('PEXPIRE', key, ARGV[3])
return ''
