-- 1,000,000 rows. JSON inside a string.
SELECT customer.id AS customer, JSON_VALUE(note, '$.agent.name') AS agent, JSON_VALUE(note, '$.tags[1]') AS tag
FROM orders WHERE JSON_VALUE(note, '$.agent.build' RETURNING INT) > 100
