-- 1,000 rows. Nearly all of the time is fixed cost.
SELECT q.status, r.cached, COUNT(*) AS requests, SUM(q.cost) AS cost
FROM requests q JOIN responses r ON q.id = r.id GROUP BY q.status, r.cached
