-- 1,000,000 rows. Rows, arrays and maps in JSON.
SELECT o.customer.address.country AS country, o.labels['channel'] AS channel,
  SUM(i.quantity * i.cents) AS cents, COUNT(DISTINCT i.sku) AS skus
FROM orders o CROSS JOIN UNNEST(o.items) AS i (sku, quantity, cents)
GROUP BY o.customer.address.country, o.labels['channel']
