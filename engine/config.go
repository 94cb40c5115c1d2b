package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// Config holds every setting. The zero value suits most programs: a zero field
// takes the environment variable named beside it, and failing that its default.
// Transport, Backend, GPUBackend, Reproducible, Algorithm and TLS must be the same
// on all ranks, or Init fails with ErrMismatch.
type Config struct {
	// Rank and Size place this process in a job of up to 65,536 ranks. With
	// Size 0 both come from the launcher, and without one the job has one rank.
	// Otherwise Rank 0 means rank 0.
	Rank, Size int

	// Launcher (LBCOMM_LAUNCHER) names the launcher whose variables to believe
	// when several are nested, such as slurm, openmpi, pmi, torchrun or env;
	// docs/clusters.md has the names. The default, auto, takes the innermost, and
	// none runs the process alone.
	Launcher string

	// Addr (LBCOMM_ADDR) is where the ranks meet: host:port on rank 0's machine,
	// or file:PATH on a file system that all share. Most launchers imply one.
	Addr string

	// Token (LBCOMM_TOKEN) is the job's secret, which every connection must
	// prove. The default comes from the launcher if it has a private channel,
	// else from lbcomm/token in os.UserConfigDir, which is made on first use.
	Token string

	// Transport (LBCOMM_TRANSPORT) is shm, tcp or, by default, auto: shared
	// memory within a node and TCP between nodes.
	Transport string

	// Backend (LBCOMM_BACKEND) carries host memory: builtin, the default, or mpi.
	Backend string

	// GPUBackend (LBCOMM_GPU_BACKEND) carries device memory: builtin, the default, or nccl.
	GPUBackend string

	// HostID (LBCOMM_HOST_ID) is equal on the ranks of one node. The default is
	// the host name with the kernel's boot id.
	HostID string

	// Iface (LBCOMM_IFACE) limits the interfaces whose addresses are given to
	// other machines, in the syntax of NCCL_SOCKET_IFNAME: "ib", "=eth1,eth2",
	// "^docker". By default a rank uses the one that led to the rendezvous.
	Iface string

	// Ports (LBCOMM_PORTS) confines the ranks' listeners to a range such as
	// "50000-50100". By default the system chooses.
	Ports string

	// TLS (LBCOMM_TLS) encrypts the built-in engine's traffic between nodes. It
	// needs no certificates: the token authenticates the sessions.
	TLS bool

	// Timeout (LBCOMM_TIMEOUT) limits any call, Init included. The default is
	// 30 minutes; a negative value means no limit.
	Timeout time.Duration

	// WarnAfter (LBCOMM_WARN_AFTER) is how long a call waits before it logs whom
	// it is waiting for. The default is 60 s; a negative value means never.
	WarnAfter time.Duration

	// Reproducible (LBCOMM_REPRODUCIBLE) makes every sum equal the plain loop
	// over the ranks in order, whatever the size, transport, node layout or device.
	Reproducible bool

	// Algorithm (LBCOMM_ALGORITHM) overrides the choice of schedule, for
	// experiments, in the collectives to which the named one applies. The default
	// is auto; docs/algorithms.md has the names.
	Algorithm string

	// Trace (LBCOMM_TRACE) names a file that is to record every call of every
	// rank, for Perfetto and `lbcomm report`. In it %r stands for the rank and %h
	// for the host. Either all ranks set it, or none.
	Trace string

	// Logger receives warnings and diagnostics. The default writes to standard
	// error, from the level in LBCOMM_LOG: debug, info, warn (the default), error or off.
	Logger *zap.Logger
}

// A variable ties an environment variable to a field of a Config.
type variable struct {
	name string
	fill func() error
	show func() string
}

func (cfg *Config) variables() []variable {
	return []variable{
		bind(&cfg.Launcher, "Launcher", jobenv.Launcher, "auto", settings.OneOf(launcher.Names()...)),
		bind(&cfg.Addr, "Addr", jobenv.Addr, "", checkedBy(settings.ParseAddr)),
		bind(&cfg.Token, "Token", jobenv.Token, "", settings.Text),
		bind(&cfg.Transport, "Transport", "LBCOMM_TRANSPORT", "auto", settings.OneOf("auto", "shm", "tcp")),
		bind(&cfg.Backend, "Backend", "LBCOMM_BACKEND", "builtin", settings.OneOf("builtin", "mpi")),
		bind(&cfg.GPUBackend, "GPUBackend", "LBCOMM_GPU_BACKEND", "builtin", settings.OneOf("builtin", "nccl")),
		bind(&cfg.HostID, "HostID", "LBCOMM_HOST_ID", "", settings.Text),
		bind(&cfg.Iface, "Iface", "LBCOMM_IFACE", "", settings.Text),
		bind(&cfg.Ports, "Ports", "LBCOMM_PORTS", "", checkedBy(settings.ParsePorts)),
		bind(&cfg.TLS, "TLS", "LBCOMM_TLS", false, settings.Bool),
		bind(&cfg.Timeout, "Timeout", "LBCOMM_TIMEOUT", 30*time.Minute, settings.Duration),
		bind(&cfg.WarnAfter, "WarnAfter", "LBCOMM_WARN_AFTER", time.Minute, settings.Duration),
		bind(&cfg.Reproducible, "Reproducible", "LBCOMM_REPRODUCIBLE", false, settings.Bool),
		bind(&cfg.Algorithm, "Algorithm", "LBCOMM_ALGORITHM", "auto", settings.OneOf(append([]string{"auto"}, schedule.Algorithms()...)...)),
		bind(&cfg.Trace, "Trace", jobenv.Trace, "", settings.Text),
		bind(&cfg.Logger, "Logger", "LBCOMM_LOG", stderrLogger(zap.WarnLevel), parseLogger),
	}
}

// bind makes the variable that fills a zero field. Text is parsed alike
// whether it comes from the field or from the environment.
func bind[T comparable](field *T, fieldName, name string, fallback T, parse func(string) (T, error)) variable {
	return variable{name: name, show: func() string { return show(*field) }, fill: func() error {
		var zero T
		source, text := name, os.Getenv(name)
		if *field != zero {
			typed, isText := any(*field).(string)
			if !isText {
				return nil
			}
			source, text = "Config."+fieldName, typed
		}
		var value T
		if strings.TrimSpace(text) != "" {
			var err error
			if value, err = parse(text); err != nil {
				return fmt.Errorf("%s is %q: %w", source, text, err)
			}
		}
		*field = cmp.Or(value, fallback)
		return nil
	}}
}

func show[T comparable](value T) string {
	if logger, ok := any(value).(*zap.Logger); ok {
		if logger.Level() == zapcore.InvalidLevel {
			return "off"
		}
		return logger.Level().String()
	}
	if limit, ok := any(value).(time.Duration); ok && limit < 0 {
		return "never"
	}
	return fmt.Sprint(value)
}

// checkedBy keeps a value as text, provided that it parses.
func checkedBy[T any](parse func(string) (T, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		_, err := parse(text)
		return strings.TrimSpace(text), err
	}
}

func parseLogger(text string) (*zap.Logger, error) {
	word, err := settings.OneOf("debug", "info", "warn", "warning", "error", "off")(text)
	if err != nil || word == "off" {
		return zap.NewNop(), err
	}
	level, err := zapcore.ParseLevel(word)
	return stderrLogger(level), err
}

func stderrLogger(level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)).Named("lbcomm")
}

// resolve returns cfg with its zero fields filled and its text normalised.
func (cfg Config) resolve() (Config, error) {
	var errs []error
	if cfg.Size != 0 {
		if err := bootstrap.CheckPlace(cfg.Rank, cfg.Size); err != nil {
			errs = append(errs, fmt.Errorf("Config.Rank and Config.Size: %w", err))
		}
	}
	known := []string{jobenv.Rank, jobenv.Size, jobenv.LocalRank, jobenv.LocalSize, jobenv.ListenFD, jobenv.StatusFD}
	for _, v := range cfg.variables() {
		errs = append(errs, v.fill())
		known = append(known, v.name)
	}
	if err := errors.Join(errs...); err != nil {
		return Config{}, err
	}
	warnOfUnknownVariables(cfg.Logger, known)
	return cfg, nil
}

// reportedVariables holds the unknown names that this process has warned of.
var reportedVariables sync.Map

func warnOfUnknownVariables(log *zap.Logger, known []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=") // the value may be a token
		if !strings.HasPrefix(strings.ToUpper(name), "LBCOMM_") || strings.HasPrefix(name, "LBCOMM_TEST_") || slices.Contains(known, name) {
			continue
		}
		if _, reported := reportedVariables.LoadOrStore(name, true); reported {
			continue
		}
		message := name + " is not a setting and has no effect"
		if nearest := settings.Nearest(name, known); nearest != "" {
			message += "; did you mean " + nearest + "?"
		}
		log.Warn(message)
	}
}

// bootstrapOptions returns what start-up needs of a resolved Config.
func (cfg Config) bootstrapOptions() bootstrap.Options {
	ports, _ := settings.ParsePorts(cfg.Ports) // resolve has checked it; empty gives the zero range
	return bootstrap.Options{
		Rank: cfg.Rank, Size: cfg.Size, Launcher: cfg.Launcher, Addr: cfg.Addr, Token: cfg.Token,
		HostID: cfg.HostID, Iface: cfg.Iface, Ports: ports, TLS: cfg.TLS,
		WarnAfter: cfg.WarnAfter, Logger: cfg.Logger,
		Agreed: []bootstrap.Setting{
			{Name: "Transport (LBCOMM_TRANSPORT)", Value: cfg.Transport},
			{Name: "Backend (LBCOMM_BACKEND)", Value: cfg.Backend},
			{Name: "GPUBackend (LBCOMM_GPU_BACKEND)", Value: cfg.GPUBackend},
			{Name: "Reproducible (LBCOMM_REPRODUCIBLE)", Value: strconv.FormatBool(cfg.Reproducible)},
			{Name: "Algorithm (LBCOMM_ALGORITHM)", Value: cfg.Algorithm},
			{Name: "TLS (LBCOMM_TLS)", Value: strconv.FormatBool(cfg.TLS)},
			{Name: "whether Trace (LBCOMM_TRACE) is set", Value: strconv.FormatBool(cfg.Trace != "")},
		},
	}
}
