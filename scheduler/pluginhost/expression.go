package pluginhost

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"

	"github.com/ferry/ferry/scheduler/plugin"
)

// interruptEvery is how many loop iterations an expression runs between checks of its deadline.
const interruptEvery = 100

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), ext.Strings(), ext.Math(),
		ext.NativeTypes(reflect.TypeFor[plugin.Host](), reflect.TypeFor[plugin.Request](), ext.ParseStructTag("json")),
		cel.Variable("host", cel.ObjectType("plugin.Host")), cel.Variable("request", cel.ObjectType("plugin.Request")),
	)
})

// variables binds the names host and request for an expression.
type variables struct {
	request *plugin.Request
	host    *plugin.Host
}

func (v variables) ResolveName(name string) (any, bool) {
	if name == "host" {
		return v.host, true
	}
	return v.request, name == "request"
}

func (variables) Parent() cel.Activation { return nil }

// compile checks an expression's names and types. read converts the result, and must check its type again,
// because the type of a dyn expression is known only at run time.
func compile[Answer any](
	source, wanted string, allowed []*cel.Type, read func(ref.Val) (Answer, bool),
) (perHost[Answer], error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.CompileSource(common.NewStringSource(source, "expression"))
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	if !slices.ContainsFunc(append(allowed, cel.DynType), checked.OutputType().IsExactType) {
		return nil, fmt.Errorf("the expression gives a %s, but must give %s", checked.OutputType(), wanted)
	}
	program, err := env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.InterruptCheckFrequency(interruptEvery))
	return func(ctx context.Context, request plugin.Request, host plugin.Host) (answer Answer, err error) {
		value, _, err := program.ContextEval(ctx, variables{&request, &host})
		if err != nil {
			return answer, err
		}
		answer, fits := read(value)
		if !fits {
			err = fmt.Errorf("the expression gave a %s, not %s", value.Type().TypeName(), wanted)
		}
		return answer, err
	}, err
}

// filterExpression compiles a filter. The expression gives true or "" for a host that passes. Any other
// string is the reason for refusing the host.
func filterExpression(source string) (perHost[string], error) {
	return compile(source, "a bool or a string",
		[]*cel.Type{cel.BoolType, cel.StringType}, func(value ref.Val) (string, bool) {
			switch value {
			case types.True:
				return "", true
			case types.False:
				return "this is false: " + strings.Join(strings.Fields(source), " "), true
			}
			reason, isText := value.(types.String)
			return string(reason), isText
		})
}

func weigherExpression(source string) (perHost[float64], error) {
	return compile(source, "a number", []*cel.Type{cel.DoubleType, cel.IntType, cel.UintType},
		func(value ref.Val) (float64, bool) {
			switch number := value.(type) {
			case types.Double:
				return float64(number), true
			case types.Int:
				return float64(number), true
			case types.Uint:
				return float64(number), true
			}
			return 0, false
		})
}
