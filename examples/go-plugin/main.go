// Go-plugin is Ferry with one more filter and one more weigher.
package main

import (
	"context"
	"slices"

	"github.com/ferry/ferry/cli"
	"github.com/ferry/ferry/scheduler/plugin"
)

func main() { cli.Main(gpuHosts{}) }

// gpuHosts reserves the hosts of the aggregate "gpu" for flavors that ask for a GPU, and fills each host
// before the next.
type gpuHosts struct{}

// Without these checks, a method with a mistyped signature would be silently ignored.
var (
	_ plugin.Filter  = gpuHosts{}
	_ plugin.Weigher = gpuHosts{}
)

func (gpuHosts) Name() string { return "gpu" }

func (gpuHosts) Filter(_ context.Context, r plugin.Request, h plugin.Host) (string, error) {
	if slices.Contains(h.Aggregates, "gpu") != (r.Flavor.ExtraSpecs["acme:gpu"] == "true") {
		return "GPU hosts and GPU flavors go only with each other", nil
	}
	return "", nil
}

func (gpuHosts) Weigh(_ context.Context, _ plugin.Request, h plugin.Host) (float64, error) {
	if slices.Contains(h.Aggregates, "gpu") {
		return float64(h.NumInstances), nil
	}
	return 0, nil
}
