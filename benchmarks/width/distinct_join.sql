-- 1,000,000 rows. An outer join in which every key has one row a side.
SELECT q.id, q.visitor, q.cost, r.cached FROM requests q LEFT JOIN responses r ON q.id = r.id
