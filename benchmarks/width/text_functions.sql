-- 2,000,000 rows. Strings, decimals and dates, with no state.
SELECT UPPER(SUBSTRING(path FROM 100)) AS page, REPLACE(host, 'host', 'node') AS node,
  CONCAT_WS('/', currency, CAST(tenant AS STRING), CAST(cost AS STRING)) AS label,
  ROUND(cost * 1.19 / 7, 2) AS share, DATE_FORMAT(ts, 'dd MMM yyyy HH:mm') AS shown, MD5(id) AS digest
FROM requests WHERE path LIKE '%department/%' AND status IN (200, 304)
