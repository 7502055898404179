-- Each admission asks whether its request has been seen, which would otherwise read the server's whole history.
CREATE INDEX {if_new} operations_by_request ON operations (subject, request_id);
