// Rank is a rank that uses what the launcher hands it. Rank 1 connects to rank 0
// at the rendezvous; rank 2 exits; rank 3 does not answer for its status.
package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/lbcomm/lbcomm/internal/jobenv"
)

func main() {
	rank := os.Getenv(jobenv.Rank)
	switch rank {
	case "0":
		listener := must(net.FileListener(os.NewFile(uintptr(must(strconv.Atoi(os.Getenv(jobenv.ListenFD)))), "")))
		must(listener.Accept())
	case "1":
		must(net.Dial("tcp", os.Getenv(jobenv.Addr)))
	}
	if rank != "3" {
		jobenv.ServeStatus(func() string { return "waiting\nas rank " + rank })
	}
	if rank == "0" { // its line says that the launcher has seen rank 2 exit
		told := make(chan jobenv.Exit)
		jobenv.AfterExit(func(exit jobenv.Exit) { told <- exit })
		<-told
	}
	fmt.Println(os.Getpid())
	if rank != "2" {
		time.Sleep(time.Hour)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
