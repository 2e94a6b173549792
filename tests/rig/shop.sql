-- The sample tables that Debezium captures.
CREATE TABLE customers (
    id    serial PRIMARY KEY,
    name  text NOT NULL,
    email text
);

CREATE TABLE orders (
    id         serial PRIMARY KEY,
    item       text NOT NULL,
    total      numeric(10, 2) NOT NULL DEFAULT 0,
    attachment bytea
);

INSERT INTO customers (name, email) VALUES ('customer 1', 'one@example.com'), ('customer 2', NULL);
INSERT INTO orders (item, total) VALUES ('kettle', 24.50), ('teapot', 18.00);
