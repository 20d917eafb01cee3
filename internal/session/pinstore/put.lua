-- Offers a pin, and returns the one that stands.
-- ARGV: channel, value, time to live in ms, latest placement that it may replace (0: none).
local form = '^(%d+) (%d+) ([01]) (.+)$'
local value, ttl = ARGV[2], tonumber(ARGV[3])
local old = redis.pcall('GET', KEYS[1])
local placed, version, established, pod = string.match(type(old) == 'string' and old or '', form)
local left = pod and redis.call('PTTL', KEYS[1]) or 0

if left > 0 then
  local _, newVersion, newEstablished, newPod = string.match(value, form)
  local stays = tonumber(placed) > tonumber(ARGV[4])
  if pod == newPod then
    if tonumber(newVersion) > tonumber(version) then version = newVersion end
    if newEstablished == '1' then established = '1' end
    value = placed .. ' ' .. version .. ' ' .. established .. ' ' .. pod
    stays = value == old and ttl <= left
    ttl = math.max(ttl, left)
  end
  if stays then
    return KEYS[1] .. '\n' .. string.format('%.0f', left) .. '\n' .. old
  end
end

ttl = string.format('%.0f', ttl)
redis.call('SET', KEYS[1], value, 'PX', ttl)
local notice = KEYS[1] .. '\n' .. ttl .. '\n' .. value
redis.call('PUBLISH', ARGV[1], notice)
return notice
