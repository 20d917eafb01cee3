-- Returns the mark of a key space, or an empty string. It fails on a server that takes no writes.
-- ARGV: a mark to leave if there is none (empty: leave none), and 1 to replace one that there is.
redis.call('PERSIST', KEYS[1])
local mark = redis.call('GET', KEYS[1])
if ARGV[1] ~= '' and (not mark or ARGV[2] == '1') then
  redis.call('SET', KEYS[1], ARGV[1])
  return ARGV[1]
end
return mark or ''
