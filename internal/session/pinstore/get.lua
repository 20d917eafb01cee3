-- Returns a pin with its time to live, or an empty string.
local value = redis.pcall('GET', KEYS[1])
local left = redis.call('PTTL', KEYS[1])
if type(value) ~= 'string' or left <= 0 or string.find(value, '^ended ') then
  return ''
end
return KEYS[1] .. '\n' .. string.format('%.0f', left) .. '\n' .. value
