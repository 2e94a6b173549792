-- The tables of shop.sql, for MySQL and MariaDB.
CREATE TABLE customers (
    id    int AUTO_INCREMENT PRIMARY KEY,
    name  text NOT NULL,
    email text
);

CREATE TABLE orders (
    id         int AUTO_INCREMENT PRIMARY KEY,
    item       text NOT NULL,
    total      decimal(10, 2) NOT NULL DEFAULT 0,
    attachment longblob
);

INSERT INTO customers (name, email) VALUES ('customer 1', 'one@example.com'), ('customer 2', NULL);
INSERT INTO orders (item, total) VALUES ('kettle', 24.50), ('teapot', 18.00);
