-- Puts a tombstone in the place of a pin, unless that was placed later than the caller's.
-- ARGV: channel, placement, the tombstone's time to live in ms.
local old = redis.pcall('GET', KEYS[1])
old = type(old) == 'string' and old or ''
local placed = string.match(old, '^(%d+) ')
local ended = string.match(old, '^ended (%d+)$')
if placed and tonumber(placed) > tonumber(ARGV[2]) or ended and tonumber(ended) >= tonumber(ARGV[2]) then
  return ''
end
redis.call('SET', KEYS[1], 'ended ' .. ARGV[2], 'PX', ARGV[3])
redis.call('PUBLISH', ARGV[1], KEYS[1] .. '\n0\n' .. ARGV[2] .. ' 0 0e -')
return ''
