-- The figures of `turnscope report`, in DuckDB. It reads events.jsonl, unless you first
--   SET VARIABLE files = ['a.jsonl', 'b.jsonl.gz'];
-- To split each tool's figures by server, tenant, run_id, tools_sha or prompt_sha:
--   SET VARIABLE group_by = 'server';
WITH sides AS (
    SELECT
        *,
        CASE side WHEN 'client' THEN 0 WHEN 'proxy' THEN 1 WHEN 'server' THEN 2 END AS distance
    -- Inferred types go wrong when a column is null or whole throughout the first rows.
    FROM read_ndjson(
        coalesce(getvariable('files'), ['events.jsonl']),
        ignore_errors = true,
        columns = {
            schema: 'VARCHAR', mcp_method: 'VARCHAR', tool: 'VARCHAR', latency_ms: 'DOUBLE',
            ok: 'BOOLEAN', is_error: 'BOOLEAN', error_channel: 'VARCHAR',
            bytes_in: 'UBIGINT', bytes_out: 'UBIGINT',
            attempt: 'UINTEGER', retries_exhausted: 'BOOLEAN', refused: 'BOOLEAN',
            side: 'VARCHAR', call_id: 'VARCHAR', span_id: 'VARCHAR', start_us: 'UBIGINT',
            server: 'VARCHAR', tenant: 'VARCHAR', run_id: 'VARCHAR',
            tools_sha: 'VARCHAR', prompt_sha: 'VARCHAR'
        }
    )
    WHERE schema IN ('events.v1', 'served.v1')
        AND coalesce(mcp_method, 'tools/call') = 'tools/call'
        AND ok IS NOT NULL
        -- A row that contradicts itself is damaged.
        AND NOT (ok AND (
            is_error OR error_channel IN ('tool_result', 'protocol', 'crash', 'transport', 'cancelled')
        ) IS TRUE)
),

-- A call that client, proxy and server all saw counts once, as the outermost of them saw it.
calls AS (
    SELECT
        CASE getvariable('group_by')
            WHEN 'server' THEN server
            WHEN 'tenant' THEN tenant
            WHEN 'run_id' THEN run_id
            WHEN 'tools_sha' THEN tools_sha
            WHEN 'prompt_sha' THEN prompt_sha
        END AS "group",
        coalesce(tool, 'unknown') AS tool,
        latency_ms,
        CASE WHEN NOT ok THEN coalesce(error_channel, 'other') END AS channel,
        coalesce(bytes_in, 0) AS bytes_in,
        coalesce(bytes_out, 0) AS bytes_out,
        coalesce(attempt, 1) AS attempt,
        retries_exhausted,
        refused
    FROM sides
    QUALIFY call_id IS NULL OR distance IS NULL OR 1 = row_number() OVER (
        PARTITION BY call_id ORDER BY span_id IS DISTINCT FROM call_id, distance, start_us
    )
)

SELECT
    "group",
    CASE
        WHEN tool IN ('Read', 'Grep') THEN 'inspect'
        WHEN tool IN ('Bash', 'Edit') THEN 'mutate'
        ELSE 'other'
    END AS bucket,
    tool,
    count(*) AS calls,
    round(100.0 * count(*) / sum(count(*)) OVER (PARTITION BY "group"), 1) AS call_share_pct,
    round(sum(latency_ms), 3) AS total_ms,
    round(quantile_cont(latency_ms, 0.95), 3) AS p95_ms,
    sum(bytes_in) AS bytes_in,
    sum(bytes_out) AS bytes_out,
    sum(bytes_in + bytes_out) AS payload_bytes,
    count(channel) AS errors,
    count(*) FILTER (attempt > 1) AS retries,
    max(attempt) AS max_attempt,
    count(*) FILTER (retries_exhausted) AS retries_exhausted,
    count(*) FILTER (refused) AS refusals,
    count(*) FILTER (channel = 'tool_result') AS errors_tool_result,
    count(*) FILTER (channel = 'protocol') AS errors_protocol,
    count(*) FILTER (channel = 'crash') AS errors_crash,
    count(*) FILTER (channel = 'transport') AS errors_transport,
    count(*) FILTER (channel = 'cancelled') AS errors_cancelled,
    count(*) FILTER (
        channel NOT IN ('tool_result', 'protocol', 'crash', 'transport', 'cancelled')
    ) AS errors_other
FROM calls
GROUP BY "group", tool
ORDER BY "group" NULLS FIRST, count(*) DESC, tool;
