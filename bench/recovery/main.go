//go:build linux

// Recovery times the way from a rank's death to the next finished training step, under
// lbcomm run --restarts and under torchrun --max-restarts. Run it in the directory above:
//
//	go run ./recovery            # measure, and write the table in docs/performance.md
//	go run ./recovery -rounds 1  # a quick look, which saves nothing
//
// Four data-parallel ranks train examples/transformer, or drivers/recovery.py. In each round every
// contender runs once, and the next rank kills itself at a random moment. The time runs from the
// clock that it prints to the clock that rank 0 prints when it has finished its next step.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

const (
	ranks         = 4
	defaultRounds = 2 * ranks
	buildDir      = "../build/bench"
	pagePath      = "../docs/performance.md"
)

var (
	rounds = flag.Int("rounds", defaultRounds, "runs of each contender; fewer than the default are not saved")
	python = flag.String("python", "../build/peers/torch/bin/python", "a Python `executable` with PyTorch; go run ./training installs the default")
)

// A contender is a way to recover. Its command gets a path for checkpoints, and the rank that is to die.
type contender struct {
	name    string
	command func(checkpoint, victim string) []string
	proof   string // what it prints if it has recovered in that way
}

// contenders has the one first that the others are compared with.
func contenders() []contender {
	ours := func(flags string) func(checkpoint, victim string) []string {
		return func(checkpoint, victim string) []string {
			return slices.Concat(
				[]string{buildDir + "/lbcomm", "run", "-n", strconv.Itoa(ranks), "--restarts", "1", buildDir + "/transformer"},
				strings.Fields("-steps 20 -save-every 5 "+flags), []string{"-checkpoint", checkpoint, "-kill", victim})
		}
	}
	// The static rendezvous is the fastest, and the agent looks at its ranks every 10 ms, not every 100.
	torchrun := func(checkpoint, victim string) []string {
		return []string{
			*python, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", strconv.Itoa(ranks),
			"--max-restarts", "1", "--monitor-interval", "0.01", "drivers/recovery.py", checkpoint, victim,
		}
	}
	return []contender{
		{"lbcomm, from the survivors' copies", ours(""), "from copies"},
		{"lbcomm with `-shard`, from its checkpoint", ours("-shard"), "resumed after step"},
		{"torchrun, from its checkpoint", torchrun, "after the restart"},
	}
}

func main() {
	flag.Parse()
	harness.Main("recovery", run)
}

func run(ctx context.Context) error {
	if _, err := os.Stat("drivers/recovery.py"); err != nil || flag.NArg() > 0 || *rounds < 1 {
		return errors.New("run this in the repository's bench directory, with only flags, and at least one round")
	}
	setup, err := prepare(ctx)
	if err != nil {
		return err
	}
	all := contenders()
	seconds := make([][]float64, len(all))
	for round := range *rounds {
		log.Printf("round %d of %d", round+1, *rounds)
		for turn := range all {
			i := (turn + round) % len(all) // nobody always runs first
			took, err := all[i].measure(ctx, round%ranks)
			if err != nil {
				return fmt.Errorf("%s: %w", all[i].name, err)
			}
			seconds[i] = append(seconds[i], took.Seconds())
		}
	}

	cells := [][]string{{"From the kill to the next finished step", "Median, s", "Longest, s", "Over the first row"}}
	for i, c := range all {
		cells = append(cells, []string{
			c.name, fmt.Sprintf("%.3f", harness.Median(seconds[i])), fmt.Sprintf("%.3f", slices.Max(seconds[i])),
			harness.Times(harness.MedianRatio(seconds[i], seconds[0])),
		})
	}
	text := fmt.Sprintf("%s\nMeasured in %d rounds on %s.", harness.Table(cells), *rounds, setup)
	fmt.Println(text)
	if *rounds < defaultRounds {
		return nil
	}
	return save(text)
}

// prepare builds our side, and returns what a reader must know of the machine and the peer.
func prepare(ctx context.Context) (setup string, err error) {
	if _, err := harness.Output(ctx, nil, "go", "build", "-C", "..", "-o", "build/bench/", "./cmd/lbcomm", "./examples/transformer"); err != nil {
		return "", err
	}
	version, err := harness.Output(ctx, nil, *python, "-c", "import torch; print(torch.__version__)")
	if err != nil {
		return "", fmt.Errorf("-python: %w", err)
	}
	machine, err := harness.Machine()
	return fmt.Sprintf("%s: %s, PyTorch %s", machine, runtime.Version(), strings.TrimSpace(version)), err
}

func (c contender) measure(ctx context.Context, victim int) (time.Duration, error) {
	dir, err := os.MkdirTemp("", "recovery")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	env := []string{"GOMAXPROCS=1", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", "TZ=UTC"}
	output, err := harness.Output(ctx, env, c.command(filepath.Join(dir, "checkpoint"), strconv.Itoa(victim))...)
	if err != nil {
		return 0, err
	}
	killed, errKilled := clockAfter("kills itself", output)
	stepped, errStepped := clockAfter("is the first after", output)
	if errKilled != nil || errStepped != nil || !strings.Contains(output, c.proof) {
		return 0, fmt.Errorf("it has not recovered as expected:\n%s", output)
	}
	const day = 24 * time.Hour
	return (stepped.Sub(killed) + day) % day, nil
}

// clockAfter returns the time of day that ends the line with some words.
func clockAfter(words, output string) (time.Time, error) {
	match := regexp.MustCompile(words + `.* at (\S+)\n`).FindStringSubmatch(output)
	if match == nil {
		return time.Time{}, errors.New("no such line")
	}
	return time.Parse(time.TimeOnly, match[1])
}

func save(text string) error {
	old, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	page, err := harness.FillSection(string(old), "recovery", text)
	if err != nil {
		return err
	}
	return os.WriteFile(pagePath, []byte(page), 0o666)
}
