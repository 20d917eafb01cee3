-- Removes a pin, unless it was placed later than the caller's.
-- ARGV: channel, placement.
local old = redis.pcall('GET', KEYS[1])
local placed = string.match(type(old) == 'string' and old or '', '^(%d+) ')
if placed and tonumber(placed) <= tonumber(ARGV[2]) then
  redis.call('DEL', KEYS[1])
  redis.call('PUBLISH', ARGV[1], KEYS[1] .. '\n0\n' .. old)
end
return ''
