-- case: not_in_without_nulls
SELECT id, usr FROM carts WHERE usr NOT IN (SELECT usr FROM users WHERE country = 'JP');

-- case: not_in_with_a_null
SELECT COUNT(*) AS n FROM (SELECT id FROM orders WHERE usr NOT IN (SELECT usr FROM carts) UNION ALL SELECT id FROM orders WHERE id < 3);

-- case: in_with_two_columns
SELECT id FROM orders WHERE (currency, total) IN (SELECT currency, MAX(total) FROM orders GROUP BY currency);

-- case: in_an_updating_subquery
SELECT id FROM orders WHERE usr IN (SELECT usr FROM clicks GROUP BY usr HAVING MOD(COUNT(*), 2) = 0);

-- case: in_as_a_value
SELECT id, usr IN (SELECT usr FROM users) AS known FROM carts;

-- case: exists_or_a_condition
SELECT id FROM orders o WHERE total > 900 OR EXISTS (SELECT 1 FROM payments p WHERE p.order_id = o.id AND p.kind = 'bank');

-- case: exists_with_an_inequality
SELECT id FROM orders o WHERE EXISTS (SELECT 1 FROM accounts a WHERE a.usr = o.usr AND a.balance > o.total);

-- case: not_exists_in_a_changelog
SELECT usr FROM users u WHERE NOT EXISTS (SELECT 1 FROM accounts a WHERE a.usr = u.usr AND a.balance > 400);

-- case: nested_subqueries
SELECT order_id, kind FROM payments WHERE order_id IN (SELECT id FROM orders WHERE usr IN (SELECT usr FROM users WHERE tier LIKE 'pro%'));

-- case: above_the_average
SELECT id, total FROM orders WHERE total > (SELECT AVG(total) * 1.5 FROM orders);

-- case: above_the_average_of_its_key
SELECT id FROM orders o WHERE total > (SELECT AVG(total) FROM orders i WHERE i.usr = o.usr);

-- case: correlated_count_of_nothing
SELECT usr, (SELECT COUNT(*) FROM carts c WHERE c.usr = u.usr) AS n, (SELECT MAX(due) FROM carts c WHERE c.usr = u.usr) AS last_due FROM users u;

-- case: scalar_subquery_in_having
SELECT uri, COUNT(*) AS n FROM clicks GROUP BY uri HAVING COUNT(*) * 7 > (SELECT COUNT(*) FROM clicks) + 10;

-- case: common_table_expression_used_twice
WITH spend AS (SELECT usr, SUM(total) AS total FROM orders GROUP BY usr)
SELECT a.usr, COUNT(b.usr) AS ahead FROM spend a LEFT JOIN spend b ON b.total > a.total GROUP BY a.usr;

-- case: lateral_aggregate
SELECT u.usr, s.* FROM users u, LATERAL (SELECT currency, MAX(total) AS top FROM orders o WHERE o.usr = u.usr GROUP BY currency) s;

-- case: intersect_with_nulls
SELECT usr FROM clicks INTERSECT SELECT usr FROM carts;

-- case: intersect_all
SELECT usr FROM orders WHERE id < 20 INTERSECT ALL SELECT usr FROM carts;

-- case: except_all
SELECT usr FROM carts EXCEPT ALL SELECT usr FROM orders WHERE id < 25;

-- case: except_a_changelog
SELECT usr FROM clicks EXCEPT SELECT usr FROM accounts WHERE balance > 300;

-- case: union_of_different_number_types
SELECT id, total AS amount FROM orders WHERE id < 4 UNION ALL SELECT id, amount FROM clicks WHERE id < 4
UNION ALL SELECT v, CAST(NULL AS DECIMAL(6, 3)) FROM edges WHERE v < 2;

-- case: arithmetic_after_a_widening_union
SELECT n / 2 AS half FROM (SELECT v AS n FROM edges UNION SELECT list_price FROM products);

-- case: union_of_updating_and_appending
SELECT 'all' AS scope_name, COUNT(*) AS n FROM orders UNION ALL SELECT currency, COUNT(*) FROM orders GROUP BY currency
UNION ALL SELECT k, v FROM edges WHERE v > 6;

-- case: intersect_binds_tighter
SELECT usr FROM users WHERE tier = 'free' UNION SELECT usr FROM orders INTERSECT SELECT usr FROM carts WHERE id < 6;
