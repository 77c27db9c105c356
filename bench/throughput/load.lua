-- wrk's script. Arguments: send, scattered, reply or read, a file of bearer keys, a hexadecimal word
-- that no other run has, and the id of a message. Every send is different, a scattered one goes to
-- another customer too, every reply answers another message, and every answer is looked at.
local threads, keys, sent = {}, {}, 0
local kind, word, message
good, bad = 0, 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  kind, word, message = args[1], args[3], args[4]
  for key in io.lines(args[2]) do table.insert(keys, "Bearer " .. key) end
  sent = tonumber(word, 16) % #keys -- so that short runs do not all use the same few agents
end

function request()
  sent = sent + 1
  local params = '{"name":"get_message","arguments":{"id":"' .. message .. '"}}'
  if kind ~= "read" then
    local answers = kind == "reply" and '"in_reply_to":"' .. word .. "-" .. sent .. '",' or ""
    local to = kind == "scattered" and "customer-" .. word .. "-" .. sent or "ana"
    params = '{"name":"send_message","arguments":{"to":["Ana Ruiz <' .. to .. '@example.com>"],'
      .. answers
      .. '"subject":"Re: Your order","body":"Hello Ana,\\n\\nyour order ' .. word .. "-" .. sent
      .. ' left our warehouse today and should reach you on Thursday.\\n\\nKind regards"}}'
  end
  return wrk.format("POST", nil, {
    ["Authorization"] = keys[sent % #keys + 1],
    ["Content-Type"] = "application/json",
    ["Accept"] = "application/json, text/event-stream",
    ["MCP-Protocol-Version"] = "2025-06-18",
  }, '{"jsonrpc":"2.0","id":' .. sent .. ',"method":"tools/call","params":' .. params .. "}")
end

function response(status, _, body)
  local fine = status == 200 and body:find('"isError": ?false') and not body:find('"replayed":true')
  if fine then good = good + 1 else bad = bad + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"good":%d,"bad":%d,"seconds":%f,"p50":%f,"p99":%f}\n',
    threads[1]:get("good"),
    threads[1]:get("bad") + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
