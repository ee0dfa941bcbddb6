-- 2,000,000 rows. Each row meets its currency's rate at its time.
SELECT q.id, q.cost * r.rate AS cost
FROM requests q JOIN rates FOR SYSTEM_TIME AS OF q.ts AS r ON q.currency = r.currency
