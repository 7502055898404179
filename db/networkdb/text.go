package networkdb

import (
	"context"
	"encoding"
	"fmt"
	"reflect"

	"gorm.io/gorm/schema"
)

func init() { schema.RegisterSerializer("text", textSerializer{}) }

// textSerializer stores an address or a prefix as its plain text, so that a query can compare it. The zero value is "".
type textSerializer struct{}

func (textSerializer) Scan(ctx context.Context, field *schema.Field, row reflect.Value, stored any) error {
	value := reflect.New(field.FieldType)
	if stored != nil {
		if err := value.Interface().(encoding.TextUnmarshaler).UnmarshalText(fmt.Appendf(nil, "%s", stored)); err != nil {
			return err
		}
	}
	field.ReflectValueOf(ctx, row).Set(value.Elem())
	return nil
}

func (textSerializer) Value(_ context.Context, _ *schema.Field, _ reflect.Value, value any) (any, error) {
	text, err := value.(encoding.TextMarshaler).MarshalText()
	return string(text), err
}
