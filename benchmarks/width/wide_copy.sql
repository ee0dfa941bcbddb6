-- 200,000 rows. Every one of 182 columns is decoded and delivered.
SELECT * FROM readings WHERE device > 10
