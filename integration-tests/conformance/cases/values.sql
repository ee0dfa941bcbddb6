-- case: unnest_rows_and_join
SELECT p.category, SUM(i.qty * i.price) AS revenue, COUNT(*) AS lines_sold
FROM carts CROSS JOIN UNNEST(items) AS i (sku, qty, price) LEFT JOIN products p ON p.sku = i.sku GROUP BY p.category;

-- case: unnest_keeping_empty_arrays
SELECT id, tag FROM orders LEFT JOIN UNNEST(tags) AS t (tag) ON TRUE WHERE id < 15;

-- case: unnest_with_ordinality
SELECT id, tag, nth FROM orders CROSS JOIN UNNEST(tags) WITH ORDINALITY AS t (tag, nth) WHERE id < 15;

-- case: unnest_a_map
SELECT k, v, COUNT(*) AS n FROM carts, UNNEST(attrs) AS a (k, v) GROUP BY k, v;

-- case: unnest_split_words
SELECT word, COUNT(*) AS n FROM (SELECT LOWER(properties.place) AS place FROM earthquakes), UNNEST(SPLIT(place, ' ')) AS w (word)
GROUP BY word HAVING COUNT(*) > 100;

-- case: nested_values_pass_through
SELECT id, items, attrs, items[1].sku AS first_sku, attrs['coupon'] AS coupon, CARDINALITY(items) AS n, due FROM carts WHERE id < 20;

-- case: nested_values_built
SELECT id, ARRAY[usr, attrs['device']] AS pair, MAP['id', id] AS ids, CAST(ROW(id, due) AS ROW<n BIGINT, due DATE>) AS both_parts FROM carts WHERE id < 10;

-- case: json_payloads
SELECT JSON_VALUE(payload, '$.ref.source' DEFAULT 'direct' ON ERROR) AS origin, COUNT(*) AS n,
       SUM(JSON_VALUE(payload, '$.ref.score' RETURNING INT)) AS score, COUNT(*) FILTER (WHERE JSON_EXISTS(payload, '$.ids[1]')) AS with_two
FROM carts GROUP BY JSON_VALUE(payload, '$.ref.source' DEFAULT 'direct' ON ERROR);

-- case: json_written
SELECT id, JSON_OBJECT('who' VALUE usr, 'items' VALUE items, 'due' VALUE CAST(due AS STRING) ABSENT ON NULL) AS doc, JSON_QUERY(payload, '$.ref') AS origin,
       payload IS JSON OBJECT AS well_formed FROM carts WHERE id < 15;

-- case: date_arithmetic
SELECT id, due + INTERVAL '1' MONTH AS next_due, TIMESTAMPDIFF(DAY, CAST(ts AS DATE), due) AS days_left, DAYOFWEEK(due) AS weekday,
       FLOOR(due TO MONTH) AS period_start FROM carts WHERE due IS NULL OR due BETWEEN DATE '2026-01-29' AND '2026-03-05';

-- case: local_times_across_daylight_saving
SET 'table.local-time-zone' = 'Europe/Berlin';
SELECT seq, CAST(ts AS STRING) AS shown, HOUR(ts) AS hour_of_day, CAST(ts AS TIMESTAMP(3)) AS wall, DATE_FORMAT(ts, 'EEE HH:mm') AS label,
       FROM_UNIXTIME(at_ms / 1000) AS from_epoch, TO_TIMESTAMP_LTZ(at_ms, 3) AS instant FROM readings WHERE seq BETWEEN 55 AND 70;

-- case: three_valued_logic
SELECT seq, ok AND temp > 5 AS both_hold, ok OR `level` > 50 AS either, NOT ok AS bad, ok IS NOT FALSE AS maybe,
       `level` NOT IN (1, 2, 3) AS other FROM readings WHERE NOT (ok AND temp > 0 AND `level` > 0) IS TRUE AND seq < 50;

-- case: guarded_division
SELECT v, CASE WHEN v = 0 THEN NULL ELSE 100 / v END AS guarded, 100.0 / NULLIF(v, 0) AS exact FROM edges WHERE v = 0 OR 24 / v > 3;

-- case: money_rounding
SELECT id, total * 0.075 AS tax, ROUND(total * 0.075, 2) AS rounded, total / 7 AS seventh, CAST(total AS INT) AS whole,
       MOD(total, 10) AS rest, CAST(total * 1e0 / 3 AS DECIMAL(8, 3)) AS third, CAST(total AS STRING) AS shown FROM orders WHERE id < 20;

-- case: parsing_places
SELECT REGEXP_EXTRACT(properties.place, ', ([A-Za-z ]+)$', 1) AS area, COUNT(*) AS n,
       MAX(TRY_CAST(SPLIT_INDEX(properties.place, 'km', 0) AS INT)) AS furthest
FROM earthquakes WHERE properties.`type` = 'earthquake' GROUP BY REGEXP_EXTRACT(properties.place, ', ([A-Za-z ]+)$', 1) HAVING COUNT(*) > 10;

-- case: masking
SELECT DISTINCT LPAD(COALESCE(usr, '?'), 5, '*') AS padded, LEFT(MD5(usr), 8) AS pseudonym, OVERLAY(uri PLACING '…' FROM 2 FOR 2) AS cut,
       uri SIMILAR TO '/item/[0-9]{2}' AS two_digits FROM clicks WHERE id < 25;
