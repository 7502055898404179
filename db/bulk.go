package db

import (
	"context"
	"encoding/json"
	"reflect"

	"gorm.io/gorm"
)

// maxSharedJSON is the longest JSON text that is cached. Without a limit, reading a long list would keep
// every large text in memory.
const maxSharedJSON = 4 << 10

// Bulk is a cheaper All for long lists. Rows with the same JSON share the decoded value, so the caller must
// not change them. A column that may be NULL needs a pointer or a JSON field.
func Bulk[Row any](query *gorm.DB) (all []Row, err error) {
	err = Each(query, func(row *Row) bool {
		all = append(all, *row)
		return true
	})
	return all, err
}

// Each is like Bulk, but passes the rows to visit one at a time, until visit returns false. It holds a
// database connection meanwhile, so visit must not block.
func Each[Row any](query *gorm.DB, visit func(*Row) bool) (err error) {
	ctx, cancel := context.WithTimeout(query.Statement.Context, statementTimeout)
	defer cancel()
	defer func() { err = Classify(err) }()
	var row Row
	query = query.WithContext(ctx).Model(&row)
	if err := query.Statement.Parse(&row); err != nil {
		return err
	}
	schema := query.Statement.Schema
	targets := make([]any, len(schema.DBNames))
	for i, column := range schema.DBNames {
		field := schema.FieldsByDBName[column]
		value := field.ReflectValueOf(ctx, reflect.ValueOf(&row))
		targets[i] = value.Addr().Interface()
		if field.Serializer != nil {
			targets[i] = &sharedJSON{field: value, decoded: map[string]reflect.Value{}}
		}
	}
	rows, err := query.Select(schema.DBNames).Rows()
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if !visit(&row) {
			break
		}
	}
	return rows.Err()
}

// sharedJSON scans a JSON column, and decodes each distinct text only once.
type sharedJSON struct {
	field   reflect.Value
	decoded map[string]reflect.Value
}

func (s *sharedJSON) Scan(column any) error {
	text, _ := column.([]byte)
	if asString, is := column.(string); is {
		text = []byte(asString)
	}
	value, seen := s.decoded[string(text)]
	if !seen {
		value = reflect.New(s.field.Type())
		if len(text) > 0 {
			if err := json.Unmarshal(text, value.Interface()); err != nil {
				return err
			}
		}
		if len(text) <= maxSharedJSON {
			s.decoded[string(text)] = value
		}
	}
	s.field.Set(value.Elem())
	return nil
}
