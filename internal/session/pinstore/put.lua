-- Offers a pin. Returns the one that stands, or an empty string if the key was free.
-- The rules are those of affinity.Write.Merge.
-- ARGV: channel, value, time to live in ms, latest placement that it may replace (0: none).
if redis.call('SET', KEYS[1], ARGV[2], 'NX', 'PX', ARGV[3]) then
  redis.call('PUBLISH', ARGV[1], KEYS[1] .. '\n' .. ARGV[3] .. '\n' .. ARGV[2])
  return ''
end

local function parse(value)
  local placed, version, established, marks, origin, pod = string.match(value, '^(%d+) (%d+) ([01])(%l*)(%S*) (.+)$')
  return pod and {
    placed = placed, version = version, established = established == '1', origin = origin, pod = pod,
    alias = string.find(marks, 'a'), connected = string.find(marks, 'c'), untold = string.find(marks, 'u'),
    handshake = string.find(marks, 'h'),
  }
end

local value, ttl = ARGV[2], tonumber(ARGV[3])
local new = parse(value)
local stored = redis.pcall('GET', KEYS[1])
stored = type(stored) == 'string' and stored or ''

local ended = string.match(stored, '^ended (%d+)$')
if ended and new and tonumber(new.placed) <= tonumber(ended) then
  return KEYS[1] .. '\n0\n' .. ended .. ' 0 0e -'
end

local old = parse(stored)
local left = old and redis.call('PTTL', KEYS[1]) or 0
if left > 0 and new then
  local stays = tonumber(old.placed) > tonumber(ARGV[4])
  if old.pod == new.pod then
    if not stays and tonumber(new.placed) > tonumber(old.placed) then
      old.placed, old.untold, old.origin = new.placed, new.untold, new.origin
    elseif new.placed == old.placed then
      old.untold = old.untold and new.untold
      if old.origin == '' then old.origin = new.origin end
    end
    if old.connected and not new.connected then
      ttl = left
    elseif old.connected or not new.connected then
      ttl = math.max(ttl, left)
    end
    if tonumber(new.version) > tonumber(old.version) then old.version = new.version end
    value = old.placed .. ' ' .. old.version .. ' ' .. ((old.established or new.established) and '1' or '0') ..
      ((old.alias or new.alias) and 'a' or '') .. ((old.connected or new.connected) and 'c' or '') ..
      (old.untold and 'u' or '') .. ((old.handshake and new.handshake) and 'h' or '') .. old.origin .. ' ' .. old.pod
    stays = value == stored and ttl <= left
  end
  if stays then
    return KEYS[1] .. '\n' .. string.format('%.0f', left) .. '\n' .. stored
  end
end

ttl = string.format('%.0f', ttl)
redis.call('SET', KEYS[1], value, 'PX', ttl)
local notice = KEYS[1] .. '\n' .. ttl .. '\n' .. value
redis.call('PUBLISH', ARGV[1], notice)
return notice
