-- wrk script for load.py. Its argument is a file of whole HTTP requests, each after a line that gives its size.

function init(args)
    local file = assert(io.open(args[1], "rb"))
    local requests, turn = {}, 0
    for size in file:lines() do
        requests[#requests + 1] = file:read(tonumber(size))
    end
    request = function()
        turn = turn % #requests + 1
        return requests[turn]
    end
end

function done(summary, latency)
    local errors = summary.errors
    io.write(string.format('{"requests": %d, "microseconds": %d, "errors": %d, "p50": %d, "p99": %d}\n',
        summary.requests, summary.duration, errors.connect + errors.read + errors.write + errors.status + errors.timeout,
        latency:percentile(50), latency:percentile(99)))
end
